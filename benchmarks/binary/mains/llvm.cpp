// Optimize bitcode files at -O2, and write their objects to standard output.
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <cstdio>

int main(int argc, char **argv) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
  const char *triple = "x86_64-pc-linux-gnu";
  char *error;
  LLVMTargetRef target;
  if (LLVMGetTargetFromTriple(triple, &target, &error)) return 2;
  auto machine = LLVMCreateTargetMachine(target, triple, "x86-64", "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
  for (int i = 1; i < argc; i++) {
    LLVMMemoryBufferRef input, object;
    LLVMModuleRef module;
    if (LLVMCreateMemoryBufferWithContentsOfFile(argv[i], &input, &error)) return 1;
    if (LLVMParseBitcodeInContext2(LLVMContextCreate(), input, &module)) return 1;
    if (LLVMRunPasses(module, "default<O2>", machine, LLVMCreatePassBuilderOptions())) return 1;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &error, &object)) return 1;
    std::fwrite(LLVMGetBufferStart(object), 1, LLVMGetBufferSize(object), stdout);
  }
}
