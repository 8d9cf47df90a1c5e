"""Attributes of functions and of calls. A place is FUNCTION, or `parameter(n)`."""

from collections.abc import Callable
from functools import cache

from hotfold.llvm.ir.capi import CApi, Handle, Pointer, Size, Text, Type, UInt64, Unsigned, Value, sized_text, to_bytes
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.values import direct_callee

FUNCTION = 0xFFFFFFFF


class _Attributes(CApi):
    GetEnumAttributeKindForName: Callable[[Text, Size], Unsigned]
    CreateEnumAttribute: Callable[[Handle, Unsigned, UInt64], Handle]
    CreateStringAttribute: Callable[[Handle, Text, Unsigned, Text, Unsigned], Handle]
    GetEnumAttributeValue: Callable[[Handle], UInt64]
    GetTypeAttributeValue: Callable[[Handle], Type]
    GetEnumAttributeAtIndex: Callable[[Value, Unsigned, Unsigned], Handle]
    GetStringAttributeAtIndex: Callable[[Value, Unsigned, Text, Unsigned], Handle]
    GetStringAttributeValue: Callable[[Handle, Pointer], Handle]
    AddAttributeAtIndex: Callable[[Value, Unsigned, Handle], None]
    RemoveEnumAttributeAtIndex: Callable[[Value, Unsigned, Unsigned], None]
    GetCallSiteEnumAttribute: Callable[[Value, Unsigned, Unsigned], Handle]
    AddCallSiteAttribute: Callable[[Value, Unsigned, Handle], None]
    RemoveCallSiteEnumAttribute: Callable[[Value, Unsigned, Unsigned], None]


_api = _Attributes()


def parameter(number: int) -> int:
    return number + 1


@cache
def _kind(name: str) -> int:
    return _api.GetEnumAttributeKindForName(name.encode(), len(name))


def _find(owner: Value, name: str, place: int) -> Handle:
    if llvm.IsAFunction(owner):
        return _api.GetEnumAttributeAtIndex(owner, place, _kind(name))
    return _api.GetCallSiteEnumAttribute(owner, place, _kind(name))


def has_attribute(owner: Value, name: str, place: int = FUNCTION) -> bool:
    """Whether a function, or a call itself, has the attribute."""
    return bool(_find(owner, name, place))


def call_has_attribute(call: Value, name: str, place: int = FUNCTION) -> bool:
    """Whether the call or the function it names has the attribute."""
    callee = direct_callee(call)
    return has_attribute(call, name, place) or (bool(callee) and has_attribute(callee, name, place))


def attribute_number(owner: Value, name: str, place: int = FUNCTION) -> int | None:
    found = _find(owner, name, place)
    return _api.GetEnumAttributeValue(found) if found else None


def attribute_type(owner: Value, name: str, place: int) -> Type | None:
    """The type in an attribute such as `byref(T)`."""
    found = _find(owner, name, place)
    return _api.GetTypeAttributeValue(found) if found else None


def string_attribute(function: Value, key: str) -> str | None:
    """The value of an attribute such as "target-features"."""
    encoded = to_bytes(key)
    found = _api.GetStringAttributeAtIndex(function, FUNCTION, encoded, len(encoded))
    return sized_text(_api.GetStringAttributeValue, found) if found else None


def add_attribute(owner: Value, name: str, place: int = FUNCTION, number: int = 0) -> None:
    attribute = _api.CreateEnumAttribute(llvm.GetTypeContext(llvm.TypeOf(owner)), _kind(name), number)
    add = _api.AddAttributeAtIndex if llvm.IsAFunction(owner) else _api.AddCallSiteAttribute
    add(owner, place, attribute)


def add_call_string(call: Value, key: str, text: str) -> None:
    _api.AddCallSiteAttribute(call, FUNCTION, _string(call, key, text))


def add_string(function: Value, key: str, text: str) -> None:
    _api.AddAttributeAtIndex(function, FUNCTION, _string(function, key, text))


def _string(owner: Value, key: str, text: str) -> Handle:
    context, encoded = llvm.GetTypeContext(llvm.TypeOf(owner)), to_bytes(text)
    return _api.CreateStringAttribute(context, key.encode(), len(key), encoded, len(encoded))


def remove_attribute(owner: Value, name: str, place: int = FUNCTION) -> None:
    remove = _api.RemoveEnumAttributeAtIndex if llvm.IsAFunction(owner) else _api.RemoveCallSiteEnumAttribute
    remove(owner, place, _kind(name))
