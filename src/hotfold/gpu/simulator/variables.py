"""The variables that a host program sets or sizes for a launch, such as HIP's `__constant__` ones."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from hotfold.gpu.names import is_called, plain_name, variable_name
from hotfold.gpu.simulator.fields import Field, Fields
from hotfold.gpu.simulator.memory import MAX_SMALL_OBJECT_BYTES
from hotfold.gpu.sources import callee_name
from hotfold.gpu.target import AddressSpace
from hotfold.llvm.ir import values
from hotfold.llvm.ir.capi import Bool, CApi, Handle, Text, Type, Unsigned, Value, to_bytes
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Opcode, ValueKind
from hotfold.llvm.ir.module import Module
from hotfold.support.errors import HotfoldError

_DERIVING = (Opcode.GETELEMENTPTR, Opcode.ADDRSPACECAST, Opcode.PHI, Opcode.SELECT, Opcode.FREEZE)


class _Variables(CApi):
    AddGlobalInAddressSpace: Callable[[Handle, Type, Text, Unsigned], Value]
    IsExternallyInitialized: Callable[[Value], Bool]


_api = _Variables()


@dataclass(frozen=True, slots=True)
class HostVariables:
    given: dict[str, tuple[str, Field]]  # The symbol and type of each, by the name that the user gave.
    notes: list[str]


def read_variables(module: Module, names: Collection[str], subject: str) -> HostVariables:
    """Refuses a kernel whose variable has no value: nobody reads one that is meant to stay zero."""
    settable = {values.name_of(each): each for each in module.variables() if _is_set_by_host(each)}
    fields, given = Fields(module), {}
    for name in names:
        found = [name] if name in settable else [symbol for symbol in settable if is_called(symbol, name)]
        if len(found) != 1:
            choice = f"choose from {', '.join(map(plain_name, settable))}" if settable else "it has none at all"
            raise HotfoldError(f"{subject} has no single variable called {name} that a host can set; {choice}.")
        variable = settable[found[0]]
        field = fields.describe(llvm.GlobalGetValueType(variable), fields.declared_variable(variable))
        given[name] = found[0], replace(field, name=name)
    notes = []
    for symbol, variable in settable.items():
        uses = list(_uses(variable, set()))
        if not uses or _has_value(variable) or any(symbol == each for each, _ in given.values()):
            continue
        name = plain_name(symbol)
        if llvm.IsDeclaration(variable) or _space(variable) == AddressSpace.CONSTANT or all(uses):
            raise HotfoldError(
                f"{subject} reads the variable {name}, which the host sets; give its value with --set {name}=VALUE."
            )
        notes.append(f"The variable {name} started as zero; if the host sets it, give its value with --set.")
    return HostVariables(given, notes)


def size_shared_memory(module: Module, size_bytes: int | None, subject: str) -> None:
    """The variables that are sized at launch all start at one address, so one definition replaces them."""
    unsized = [each for each in module.variables() if _space(each) == AddressSpace.LOCAL and llvm.IsDeclaration(each)]
    if not (used := [each for each in unsized if list(_uses(each, set()))]):
        return
    name = variable_name(values.name_of(used[0]))
    if size_bytes is None or not 0 < size_bytes <= MAX_SMALL_OBJECT_BYTES:
        raise HotfoldError(
            f"{subject} uses {name}, shared memory that is sized at launch; "
            f"give its size with --shared BYTES, from 1 to {MAX_SMALL_OBJECT_BYTES}."
        )
    bytes_ = llvm.ArrayType2(module.i8, size_bytes)
    sized = _api.AddGlobalInAddressSpace(module.handle, bytes_, to_bytes(f"launch.{name}"), AddressSpace.LOCAL)
    llvm.SetInitializer(sized, llvm.ConstNull(bytes_))
    for variable in used:
        llvm.ReplaceAllUsesWith(variable, sized)


def _space(variable: Value) -> int:
    return llvm.GetPointerAddressSpace(llvm.TypeOf(variable))


def _is_set_by_host(variable: Value) -> bool:
    is_open = _api.IsExternallyInitialized(variable) or llvm.IsDeclaration(variable)
    return (
        bool(is_open)
        and _space(variable) != AddressSpace.LOCAL
        and not values.name_of(variable).startswith("__hotfold")
    )


def _has_value(variable: Value) -> bool:
    contents = llvm.GetInitializer(variable)
    is_undefined = not contents or llvm.GetValueKind(contents) in (ValueKind.UNDEF, ValueKind.POISON)
    return not is_undefined and not llvm.IsNull(contents)


def _uses(pointer: Value, seen: set[Value]) -> Iterator[bool]:
    """For each instruction that the address reaches, whether it only reads."""
    for user in values.users(pointer):
        opcode = llvm.GetInstructionOpcode(user)
        if llvm.IsAInstruction(user) and opcode not in _DERIVING:
            is_copied = callee_name(user).startswith("llvm.mem") and llvm.GetOperand(user, 0) != pointer
            yield opcode in (Opcode.LOAD, Opcode.ICMP) or is_copied
        elif user not in seen:
            seen.add(user)
            yield from _uses(user, seen)
