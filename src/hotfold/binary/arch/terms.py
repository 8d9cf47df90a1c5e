"""Symbolic 64-bit values. Two terms that are equal as Python objects have the same value.

A term is a number, or a tuple of a label and the terms that it is a function of. Only the functions here are
understood; any other label is an unknown function, and a label alone is an unknown value.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Term = int | tuple[Any, ...]

_MODULUS, _SIGN = 1 << 64, 1 << 63


def as_signed(value: int, bits: int = 64) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def split(term: Term) -> tuple[Term | None, int]:
    """What is not known of it, and the number that is added to that."""
    if isinstance(term, int):
        return None, (term + _SIGN) % _MODULUS - _SIGN
    return (term[1], term[2]) if term[0] == "offset" else (term, 0)


def add(one: Term, other: Term) -> Term:
    first, offset = split(one)
    second, more = (None, other) if isinstance(other, int) else split(other)
    base = ("sum", *sorted((first, second), key=hash)) if first and second else first or second
    if base is None:
        return (offset + more) % _MODULUS
    offset = (offset + more + _SIGN) % _MODULUS - _SIGN
    return ("offset", base, offset) if offset else base


def times(term: Term, factor: int) -> Term:
    if isinstance(term, int):
        return term * factor % _MODULUS
    base, offset = split(term)
    return term if factor == 1 else add(("times", base, factor), offset * factor)


def low(term: Term, bits: int) -> Term:
    if isinstance(term, int):
        return term % (1 << bits)
    if term[0] == "low":
        return "low", term[1], min(bits, term[2])
    return term if bits == 64 else ("low", term, bits)


def sign_extended(term: Term, bits: int) -> Term:
    return as_signed(term, bits) % _MODULUS if isinstance(term, int) else ("signed", low(term, bits), bits)


_UNDERSTOOD: dict[object, Callable[[Any, Any], Term]] = {
    "offset": add,
    "sum": add,
    "times": times,
    "low": low,
    "signed": sign_extended,
}


def substituted(term: Term, values: Mapping[Term, Term]) -> Term:
    return all_substituted([term], values)[0]


def all_substituted(
    terms: Iterable[Term], values: Mapping[Term, Term], fold: Callable[[tuple[Any, ...]], Term] = tuple
) -> list[Term]:
    """`fold` may simplify an unknown function, once its arguments have been substituted."""
    done = dict[int, Term]()

    def visit(term: Term) -> Term:
        if isinstance(term, int):
            return term
        if len(term) == 1:
            return values.get(term, term)
        if id(term) not in done:  # A term may share its parts many times over.
            label, *arguments = term
            understood = _UNDERSTOOD.get(label)
            if term in values:
                done[id(term)] = values[term]
            else:
                done[id(term)] = (
                    understood(*map(visit, arguments)) if understood else fold((label, *map(visit, arguments)))
                )
        return done[id(term)]

    return list(map(visit, terms))


def unknowns_in(term: Term) -> set[Term]:
    if isinstance(term, int):
        return set()
    return {each for argument in term[1:] for each in unknowns_in(argument)} if term[1:] else {term}
