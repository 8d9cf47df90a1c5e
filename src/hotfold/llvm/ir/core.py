"""The LLVM-C functions that several modules use. A module declares the ones that only it needs: see `capi`."""

from collections.abc import Callable

from hotfold.llvm.ir.capi import (
    Block,
    Bool,
    CApi,
    Handle,
    Int,
    Int64,
    Metadata,
    Pointer,
    Size,
    Text,
    Type,
    UInt64,
    Unsigned,
    Value,
)


class _Core(CApi):
    DisposeMessage: Callable[[Handle], None]

    # Types
    TypeOf: Callable[[Value], Type]
    GetTypeKind: Callable[[Type], Int]
    GetTypeContext: Callable[[Type], Handle]
    PrintTypeToString: Callable[[Type], Handle]
    VoidTypeInContext: Callable[[Handle], Type]
    IntTypeInContext: Callable[[Handle, Unsigned], Type]
    PointerTypeInContext: Callable[[Handle, Unsigned], Type]
    StructTypeInContext: Callable[[Handle, Pointer, Unsigned, Bool], Type]
    ArrayType2: Callable[[Type, UInt64], Type]
    FunctionType: Callable[[Type, Pointer, Unsigned, Bool], Type]
    GetIntTypeWidth: Callable[[Type], Unsigned]
    GetPointerAddressSpace: Callable[[Type], Unsigned]
    GetElementType: Callable[[Type], Type]
    GetVectorSize: Callable[[Type], Unsigned]
    GetArrayLength2: Callable[[Type], UInt64]
    CountStructElementTypes: Callable[[Type], Unsigned]
    StructGetTypeAtIndex: Callable[[Type, Unsigned], Type]
    GetReturnType: Callable[[Type], Type]

    # Data layout
    GetModuleDataLayout: Callable[[Handle], Handle]
    ABISizeOfType: Callable[[Handle, Type], UInt64]
    OffsetOfElement: Callable[[Handle, Type, Unsigned], UInt64]

    # Values
    GetValueKind: Callable[[Value], Int]
    GetValueName2: Callable[[Value, Pointer], Handle]
    SetValueName2: Callable[[Value, Text, Size], None]
    PrintValueToString: Callable[[Value], Handle]
    ReplaceAllUsesWith: Callable[[Value, Value], None]
    IsConstant: Callable[[Value], Bool]
    IsAInstruction: Callable[[Value], Value]
    IsAFunction: Callable[[Value], Value]
    IsAConstantInt: Callable[[Value], Value]
    IsAInlineAsm: Callable[[Value], Value]
    IsAPHINode: Callable[[Value], Value]
    IsACallInst: Callable[[Value], Value]
    IsAInvokeInst: Callable[[Value], Value]
    GetNumOperands: Callable[[Value], Int]
    GetOperand: Callable[[Value, Unsigned], Value]
    SetOperand: Callable[[Value, Unsigned, Value], None]
    GetFirstUse: Callable[[Value], Handle]
    GetNextUse: Callable[[Handle], Handle]
    GetUser: Callable[[Handle], Value]

    # Constants
    ConstInt: Callable[[Type, UInt64, Bool], Value]
    ConstNull: Callable[[Type], Value]
    GetPoison: Callable[[Type], Value]
    IsNull: Callable[[Value], Bool]
    ConstIntGetZExtValue: Callable[[Value], UInt64]
    ConstIntGetSExtValue: Callable[[Value], Int64]
    ConstIntToPtr: Callable[[Value, Type], Value]
    ConstStructInContext: Callable[[Handle, Pointer, Unsigned, Bool], Value]

    # Globals and functions
    AddGlobal: Callable[[Handle, Type, Text], Value]
    GetNamedGlobal: Callable[[Handle, Text], Value]
    GetInitializer: Callable[[Value], Value]
    SetInitializer: Callable[[Value, Value], None]
    GlobalGetValueType: Callable[[Value], Type]
    IsDeclaration: Callable[[Value], Bool]
    GetLinkage: Callable[[Value], Int]
    SetLinkage: Callable[[Value, Int], None]
    SetVisibility: Callable[[Value, Int], None]
    SetThreadLocalMode: Callable[[Value, Int], None]
    GetAlignment: Callable[[Value], Unsigned]
    SetAlignment: Callable[[Value, Unsigned], None]
    AddFunction: Callable[[Handle, Text, Type], Value]
    GetNamedFunction: Callable[[Handle, Text], Value]
    DeleteFunction: Callable[[Value], None]
    GetFirstFunction: Callable[[Handle], Value]
    GetNextFunction: Callable[[Value], Value]
    GetIntrinsicID: Callable[[Value], Unsigned]
    GetFunctionCallConv: Callable[[Value], Unsigned]
    CountParams: Callable[[Value], Unsigned]
    GetParam: Callable[[Value, Unsigned], Value]

    # Blocks
    CountBasicBlocks: Callable[[Value], Unsigned]
    GetBasicBlocks: Callable[[Value, Pointer], None]
    GetEntryBasicBlock: Callable[[Value], Block]
    GetNextBasicBlock: Callable[[Block], Block]
    GetBasicBlockParent: Callable[[Block], Value]
    GetBasicBlockTerminator: Callable[[Block], Value]
    BasicBlockAsValue: Callable[[Block], Value]
    AppendBasicBlockInContext: Callable[[Handle, Value, Text], Block]
    MoveBasicBlockAfter: Callable[[Block, Block], None]
    MoveBasicBlockBefore: Callable[[Block, Block], None]
    DeleteBasicBlock: Callable[[Block], None]

    # Instructions
    GetFirstInstruction: Callable[[Block], Value]
    GetNextInstruction: Callable[[Value], Value]
    GetPreviousInstruction: Callable[[Value], Value]
    GetInstructionParent: Callable[[Value], Block]
    GetInstructionOpcode: Callable[[Value], Int]
    InstructionClone: Callable[[Value], Value]
    InstructionEraseFromParent: Callable[[Value], None]
    InstructionRemoveFromParent: Callable[[Value], None]
    GetNumSuccessors: Callable[[Value], Unsigned]
    GetSuccessor: Callable[[Value, Unsigned], Block]
    SetSuccessor: Callable[[Value, Unsigned, Block], None]
    GetCondition: Callable[[Value], Value]
    SetCondition: Callable[[Value, Value], None]
    GetICmpPredicate: Callable[[Value], Int]
    CountIncoming: Callable[[Value], Unsigned]
    GetIncomingValue: Callable[[Value, Unsigned], Value]
    GetIncomingBlock: Callable[[Value, Unsigned], Block]
    AddIncoming: Callable[[Value, Pointer, Pointer, Unsigned], None]
    GetCalledValue: Callable[[Value], Value]
    GetCalledFunctionType: Callable[[Value], Type]
    GetNumArgOperands: Callable[[Value], Unsigned]
    GetTailCallKind: Callable[[Value], Int]
    GetGEPSourceElementType: Callable[[Value], Type]
    SetVolatile: Callable[[Value, Bool], None]

    # Metadata and debug information
    GetMDKindIDInContext: Callable[[Handle, Text, Unsigned], Unsigned]
    GetMetadata: Callable[[Value, Unsigned], Value]
    SetMetadata: Callable[[Value, Unsigned, Value], None]
    MetadataAsValue: Callable[[Handle, Metadata], Value]
    ValueAsMetadata: Callable[[Value], Metadata]
    GetMDNodeNumOperands: Callable[[Value], Unsigned]
    GetMDNodeOperands: Callable[[Value, Pointer], None]
    ValueMetadataEntriesGetKind: Callable[[Handle, Unsigned], Unsigned]
    DisposeValueMetadataEntries: Callable[[Handle], None]
    InstructionGetDebugLoc: Callable[[Value], Metadata]
    InstructionSetDebugLoc: Callable[[Value, Metadata], None]
    GetDebugLocLine: Callable[[Value], Unsigned]
    GetDebugLocFilename: Callable[[Value, Pointer], Handle]
    GetSubprogram: Callable[[Value], Metadata]

    # Building
    PositionBuilderBefore: Callable[[Handle, Value], None]
    PositionBuilderBeforeInstrAndDbgRecords: Callable[[Handle, Value], None]
    PositionBuilderAtEnd: Callable[[Handle, Block], None]
    SetCurrentDebugLocation2: Callable[[Handle, Metadata], None]
    InsertIntoBuilderWithName: Callable[[Handle, Value, Text], None]
    BuildBr: Callable[[Handle, Block], Value]
    BuildCondBr: Callable[[Handle, Value, Block, Block], Value]
    BuildPhi: Callable[[Handle, Type, Text], Value]
    BuildCall2: Callable[[Handle, Type, Value, Pointer, Unsigned, Text], Value]
    BuildExtractValue: Callable[[Handle, Value, Unsigned, Text], Value]
    BuildBinOp: Callable[[Handle, Int, Value, Value, Text], Value]
    BuildCast: Callable[[Handle, Int, Value, Type, Text], Value]
    BuildICmp: Callable[[Handle, Int, Value, Value, Text], Value]
    BuildSelect: Callable[[Handle, Value, Value, Value, Text], Value]
    BuildLoad2: Callable[[Handle, Type, Value, Text], Value]
    BuildStore: Callable[[Handle, Value, Value], Value]
    BuildGEP2: Callable[[Handle, Type, Value, Pointer, Unsigned, Text], Value]


llvm = _Core()
