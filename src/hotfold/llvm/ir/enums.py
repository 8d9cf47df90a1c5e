"""LLVM-C's enumerations. The C functions return plain integers, which compare equal to these."""

from enum import IntEnum


class Opcode(IntEnum):
    RET = 1
    BR = 2
    SWITCH = 3
    INDIRECTBR = 4
    INVOKE = 5
    UNREACHABLE = 7
    ADD = 8
    FADD = 9
    SUB = 10
    FSUB = 11
    MUL = 12
    FMUL = 13
    UDIV = 14
    SDIV = 15
    FDIV = 16
    UREM = 17
    SREM = 18
    FREM = 19
    SHL = 20
    LSHR = 21
    ASHR = 22
    AND = 23
    OR = 24
    XOR = 25
    ALLOCA = 26
    LOAD = 27
    STORE = 28
    GETELEMENTPTR = 29
    TRUNC = 30
    ZEXT = 31
    SEXT = 32
    FPTOUI = 33
    FPTOSI = 34
    UITOFP = 35
    SITOFP = 36
    FPTRUNC = 37
    FPEXT = 38
    PTRTOINT = 39
    INTTOPTR = 40
    BITCAST = 41
    ICMP = 42
    FCMP = 43
    PHI = 44
    CALL = 45
    SELECT = 46
    VA_ARG = 49
    EXTRACTELEMENT = 50
    INSERTELEMENT = 51
    SHUFFLEVECTOR = 52
    EXTRACTVALUE = 53
    INSERTVALUE = 54
    FENCE = 55
    CMPXCHG = 56
    ATOMICRMW = 57
    RESUME = 58
    LANDINGPAD = 59
    ADDRSPACECAST = 60
    CLEANUPRET = 61
    CATCHRET = 62
    CATCHPAD = 63
    CLEANUPPAD = 64
    CATCHSWITCH = 65
    FNEG = 66
    CALLBR = 67
    FREEZE = 68
    PTRTOADDR = 69


class TypeKind(IntEnum):
    VOID = 0
    HALF = 1
    FLOAT = 2
    DOUBLE = 3
    X86_FP80 = 4
    FP128 = 5
    PPC_FP128 = 6
    LABEL = 7
    INTEGER = 8
    FUNCTION = 9
    STRUCT = 10
    ARRAY = 11
    POINTER = 12
    VECTOR = 13
    METADATA = 14
    TOKEN = 16
    SCALABLE_VECTOR = 17
    BFLOAT = 18
    X86_AMX = 19
    TARGET_EXT = 20


class ValueKind(IntEnum):
    ARGUMENT = 0
    BASIC_BLOCK = 1
    FUNCTION = 5
    GLOBAL_ALIAS = 6
    GLOBAL_IFUNC = 7
    GLOBAL_VARIABLE = 8
    BLOCK_ADDRESS = 9
    CONSTANT_EXPR = 10
    CONSTANT_ARRAY = 11
    CONSTANT_STRUCT = 12
    CONSTANT_VECTOR = 13
    UNDEF = 14
    CONSTANT_AGGREGATE_ZERO = 15
    CONSTANT_DATA_ARRAY = 16
    CONSTANT_DATA_VECTOR = 17
    CONSTANT_INT = 18
    CONSTANT_FP = 19
    CONSTANT_POINTER_NULL = 20
    CONSTANT_TOKEN_NONE = 21
    METADATA_AS_VALUE = 22
    INLINE_ASM = 23
    INSTRUCTION = 24
    POISON = 25


class IntPredicate(IntEnum):
    EQ = 32
    NE = 33
    UGT = 34
    UGE = 35
    ULT = 36
    ULE = 37
    SGT = 38
    SGE = 39
    SLT = 40
    SLE = 41


class Linkage(IntEnum):
    EXTERNAL = 0
    AVAILABLE_EXTERNALLY = 1
    LINKONCE = 2
    LINKONCE_ODR = 3
    WEAK = 5
    WEAK_ODR = 6
    APPENDING = 7
    INTERNAL = 8
    PRIVATE = 9
    EXTERN_WEAK = 12
    COMMON = 14


class Visibility(IntEnum):
    DEFAULT = 0
    HIDDEN = 1
    PROTECTED = 2


class TailKind(IntEnum):
    NONE = 0
    TAIL = 1
    MUSTTAIL = 2
    NOTAIL = 3


class RecordKind(IntEnum):
    LABEL = 0
    DECLARE = 1
    VALUE = 2
    ASSIGN = 3


class AtomicOp(IntEnum):
    XCHG = 0
    ADD = 1
    SUB = 2
    AND = 3
    NAND = 4
    OR = 5
    XOR = 6
    MAX = 7
    MIN = 8
    UMAX = 9
    UMIN = 10
    FADD = 11
    FSUB = 12
    FMAX = 13
    FMIN = 14
    UINC_WRAP = 15
    UDEC_WRAP = 16
    USUB_COND = 17
    USUB_SAT = 18
    FMAXIMUM = 19
    FMINIMUM = 20
