"""Functions as text, for tests of analyses and passes. A semicolon may stand for a line end."""

from hotfold.binary.arch.x86.target import X86_64
from hotfold.binary.mir.parsing import parse
from hotfold.binary.mir.printing import Style, as_text
from hotfold.binary.mir.validate import problems


def function_of(text):
    header = "" if "function " in text else "function 0x1000 f\n"
    return parse(header + text.replace(";", "\n"), X86_64)


def after(step, text):
    """What a pass makes of the text, in the form of `normal`."""
    function = function_of(text)
    step(function)
    assert not list(problems(function))
    return as_text(function, Style(addresses=False))


def normal(text):
    return after(lambda function: None, text)
