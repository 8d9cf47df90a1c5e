"""Building the code and data that `runtime.c` expects. The offsets here are those of its structures."""

from collections.abc import Callable, Sequence

from hotfold.calltree.descriptions import Description, encode
from hotfold.calltree.layout import COUNTER_BYTES, EDGE_BYTES, NODE_BYTES, node_bytes, tag_of
from hotfold.calltree.name_hash import hash64
from hotfold.llvm.contexts.runtime_archive import FIND_EDGE, THREAD
from hotfold.llvm.ir.attributes import add_attribute, add_call_string, has_attribute
from hotfold.llvm.ir.capi import Bool, CApi, Handle, Int, Size, Text, Type, Unsigned, Value
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.edit import add_global, build_call, build_element, build_increment, build_thread_local
from hotfold.llvm.ir.enums import AtomicOp, IntPredicate, Linkage, Opcode, Visibility
from hotfold.llvm.ir.metadata import attach, nested, node
from hotfold.llvm.ir.module import Module

_INITIAL_EXEC = 3
_PRESERVE_MOST = 14
_ARGUMENT_AND_INACCESSIBLE_MEMORY = 0b1111
_MONOTONIC = 2
_TAIL_CALLEE_AT, _SALT_AT = 8, 16  # In the thread's record.
_DISTANCE_AT, _COUNT_AT = 4, 8  # In an edge.


class _Abi(CApi):
    ConstStringInContext2: Callable[[Handle, Text, Size, Bool], Value]
    SetGlobalConstant: Callable[[Value, Bool], None]
    SetFunctionCallConv: Callable[[Value, Unsigned], None]
    SetInstructionCallConv: Callable[[Value, Unsigned], None]
    BuildAtomicRMW: Callable[[Handle, Int, Value, Value, Int, Bool], Value]


_api = _Abi()


class Runtime:
    """Each method builds at the module's builder."""

    def __init__(self, module: Module, descriptions: Sequence[Description], is_cxx: bool) -> None:
        self.module = module
        record = module.struct_type([module.ptr, module.ptr, module.i32])
        self._thread = llvm.AddGlobal(module.handle, record, THREAD.encode())
        llvm.SetThreadLocalMode(self._thread, _INITIAL_EXEC)
        self._find_edge = module.declare(FIND_EDGE, module.ptr, [module.ptr, module.ptr])
        _api.SetFunctionCallConv(self._find_edge, _PRESERVE_MOST)
        llvm.SetVisibility(self._find_edge, Visibility.HIDDEN)
        add_attribute(self._find_edge, "nounwind")
        add_attribute(self._find_edge, "willreturn")
        add_attribute(self._find_edge, "memory", number=_ARGUMENT_AND_INACCESSIBLE_MEMORY)
        self._record = self._add_module_record(descriptions)
        # Types beside `char` in clang's alias tree, so that counting never makes the program reload its own data.
        root = nested(module, "Simple C++ TBAA" if is_cxx else "Simple C/C++ TBAA")
        types = {kind: nested(module, f"hotfold {kind}", root, module.int64(0)) for kind in ("thread", "link", "count")}
        self._alias_tags = {kind: node(module, type_, type_, module.int64(0)) for kind, type_ in types.items()}
        sanitizers = ("sanitize_thread", "sanitize_memory", "sanitize_address")
        is_sanitized = any(has_attribute(function, name) for function in module.definitions() for name in sanitizers)
        self._unchecked = node(module) if is_sanitized else None

    def _add_module_record(self, descriptions: Sequence[Description]) -> Value:
        module = self.module
        names = encode(descriptions)
        data = self._add_constant("hotfold.names", _api.ConstStringInContext2(module.context, names, len(names), True))
        largest = max(node_bytes(len(each.slots), each.counter_count) for each in descriptions)
        zeros = llvm.ConstNull(llvm.ArrayType2(module.i64, largest // COUNTER_BYTES))
        scratch = add_global(module, "hotfold.scratch", zeros, Linkage.PRIVATE)
        fields = [module.int32(0), module.int32(len(names)), module.int64(hash64(names.hex())), data, scratch]
        return add_global(module, "hotfold.module", module.struct(fields), Linkage.PRIVATE)

    def _add_constant(self, name: str, contents: Value) -> Value:
        constant = add_global(self.module, name, contents, Linkage.PRIVATE)
        _api.SetGlobalConstant(constant, True)
        return constant

    def _tagged(self, access: Value, kind: str) -> Value:
        attach(self.module, access, "tbaa", self._alias_tags[kind])
        if self._unchecked:
            attach(self.module, access, "nosanitize", self._unchecked)
        return access

    def _field(self, base: Value, offset_bytes: int) -> Value:
        return build_element(self.module, self.module.i8, base, self.module.int64(offset_bytes))

    def _load(self, type_: Type, address: Value, kind: str) -> Value:
        return self._tagged(llvm.BuildLoad2(self.module.builder, type_, address, b""), kind)

    def _store_in_thread(self, value: Value, address: Value) -> None:
        self._tagged(llvm.BuildStore(self.module.builder, value, address), "thread")

    def _tail_callee(self) -> Value:
        return self._field(build_thread_local(self.module, self._thread), _TAIL_CALLEE_AT)

    def get_slot(self) -> Value:
        return self._load(self.module.ptr, build_thread_local(self.module, self._thread), "thread")

    def set_slot(self, slot: Value) -> None:
        self._store_in_thread(slot, build_thread_local(self.module, self._thread))

    def set_tail_callee(self, callee: Value) -> None:
        self._store_in_thread(callee, self._tail_callee())

    def take_tail_callee(self, function: Value) -> Value:
        """Whether a counted tail call entered `function`. Clears the stored callee, or a callback might find it."""
        named = self._load(self.module.ptr, self._tail_callee(), "thread")
        self.set_tail_callee(llvm.ConstNull(self.module.ptr))
        return llvm.BuildICmp(self.module.builder, IntPredicate.EQ, named, function, b"")

    def holds_tag(self, slot: Value, function: Description) -> Value:
        module = self.module
        salt = self._load(module.i32, self._field(build_thread_local(module, self._thread), _SALT_AT), "thread")
        llvm.SetVolatile(salt, True)  # `find_edge` sets it, and a frame may move to another thread.
        tag = llvm.BuildBinOp(module.builder, Opcode.XOR, self._load(module.i32, slot, "link"), salt, b"")
        return llvm.BuildICmp(module.builder, IntPredicate.EQ, tag, module.int32(tag_of(function.id)), b"")

    def find_edge(self, slot: Value, function: Description) -> Value:
        module = self.module
        sizes = [module.int32(len(function.slots)), module.int32(function.counter_count)]
        record = self._add_constant(
            "hotfold.function", module.struct([module.int64(function.id), *sizes, self._record])
        )
        call = build_call(module, self._find_edge, [slot, record])
        _api.SetInstructionCallConv(call, _PRESERVE_MOST)
        add_call_string(call, "call-inline-cost", "0")  # It hardly ever runs.
        return self._tagged(call, "link")

    def count_entry(self, edge: Value, is_optimized: bool) -> Value:
        """Returns the node. The count changes in one instruction, and at once: a signal or a kill may come next."""
        module = self.module
        count, one = self._field(edge, _COUNT_AT), module.int64(1)
        if is_optimized:
            for access in build_increment(module, count, one):
                llvm.SetVolatile(self._tagged(access, "count"), True)
        else:  # Without optimization, a load, an add and a store stay three instructions.
            self._tagged(_api.BuildAtomicRMW(module.builder, AtomicOp.ADD, count, one, _MONOTONIC, True), "count")
        return build_element(module, module.i8, edge, self._load(module.i32, self._field(edge, _DISTANCE_AT), "link"))

    def slot_of(self, its_node: Value, index: int) -> Value:
        return self._field(its_node, NODE_BYTES + index * EDGE_BYTES)

    def add_to_counter(self, its_node: Value, function: Description, index: int, step: Value) -> None:
        counter = self._field(its_node, node_bytes(len(function.slots), index))
        for access in build_increment(self.module, counter, step):
            self._tagged(access, "count")
