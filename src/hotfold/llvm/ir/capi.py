"""Declaring LLVM-C functions once, for both the type checker and ctypes.

Any module can declare the functions it needs, without their `LLVM` prefix:

    class _Vectors(CApi):
        GetVectorSize: Callable[[Type], Unsigned]

    vectors = _Vectors()

A function is looked up when it is first used. Handles are plain integers, and 0 is the null handle: they compare and
hash by identity, and cost nothing to make. libLLVM does not check them, so a handle of the wrong kind is a crash.
"""

import ctypes
from collections.abc import Sequence
from typing import Annotated, Any, NewType, get_args, get_origin

from hotfold.llvm.ir.toolchain import library, llvm_version
from hotfold.support.errors import HotfoldError

Value = NewType("Value", int)
Block = NewType("Block", int)
Type = NewType("Type", int)
Metadata = NewType("Metadata", int)
Handle = NewType("Handle", int)  # Any other opaque pointer: a context, module, builder, use, attribute, C string.

Bool = Annotated[int, ctypes.c_int]
Int = Annotated[int, ctypes.c_int]
Unsigned = Annotated[int, ctypes.c_uint]
Int64 = Annotated[int, ctypes.c_int64]
UInt64 = Annotated[int, ctypes.c_uint64]
Size = Annotated[int, ctypes.c_size_t]
Double = Annotated[float, ctypes.c_double]
Text = Annotated[bytes, ctypes.c_char_p]
Pointer = Annotated[object, ctypes.c_void_p]  # A ctypes array, a `byref`, a callback or None.


def _c_type(annotation: Any) -> Any:
    if annotation is None or annotation is type(None):
        return None
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if isinstance(annotation, NewType):
        return ctypes.c_size_t
    raise TypeError(f"{annotation} names no C type")


class _Unbound:
    """Stands in for a C function until its first use."""

    def __init__(self, name: str, signature: Any) -> None:
        self.name = name
        self.signature = signature

    def __get__(self, api: "CApi", owner: type) -> Any:
        try:
            function = library()[f"LLVM{self.name}"]
        except AttributeError:
            raise HotfoldError(
                f"This needs LLVM{self.name}, which libLLVM {llvm_version()} lacks; install LLVM 22."
            ) from None
        parameters, result = get_args(self.signature)
        function.argtypes = [_c_type(parameter) for parameter in parameters]
        function.restype = _c_type(result)
        vars(api)[self.name] = function
        return function


class CApi:
    """A group of C functions, each declared as an annotated attribute."""

    def __init_subclass__(cls) -> None:
        for name, signature in cls.__annotations__.items():
            setattr(cls, name, _Unbound(name, signature))


def handle_array(handles: Sequence[int]) -> "ctypes.Array[ctypes.c_size_t]":
    """An array to pass to LLVM."""
    return (ctypes.c_size_t * len(handles))(*handles)


def empty_array(length: int) -> "ctypes.Array[ctypes.c_size_t]":
    """An array for LLVM to fill."""
    return (ctypes.c_size_t * length)()


def to_text(data: bytes) -> str:
    """Names in IR are arbitrary bytes; `to_bytes` gives them back unchanged."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def sized_text(getter: Any, *handles: int) -> str:
    """Call a function that returns characters, and their number through its last argument."""
    length = ctypes.c_size_t()  # Also serves where the C type is `unsigned`: it starts at zero and is little-endian.
    address = getter(*handles, ctypes.byref(length))
    return to_text(ctypes.string_at(address, length.value)) if address else ""
