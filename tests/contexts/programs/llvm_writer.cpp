// Drives LLVM's own runtime: runs `root`, then prints one line for each node of the tree.
#include <cstddef>
#include <cstdio>
#include <string>

#include <llvm/ProfileData/CtxInstrContextNode.h>

using namespace llvm::ctx_profile;
extern "C" void __llvm_ctx_profile_start_collection(unsigned);
extern "C" bool __llvm_ctx_profile_fetch(ProfileWriter &);
extern "C" int root(int);

static void print(const ContextNode *node, const std::string &above) {
    for (; node; node = node->next()) {
        std::string path = above + std::to_string(node->guid());
        std::printf("%s", path.c_str());
        for (unsigned i = 0; i < node->counters_size(); i++) std::printf(" %lu", node->counters()[i]);
        std::puts("");
        for (unsigned i = 0; i < node->callsites_size(); i++)
            print(node->subContexts()[i], path + ":" + std::to_string(i) + ";");
    }
}

struct Printer : ProfileWriter {
    void startContextSection() override {}
    void writeContextual(const ContextNode &top, const ContextNode *unhandled, uint64_t) override {
        print(&top, "");
        print(unhandled, "unhandled;");
    }
    void endContextSection() override {}
    void startFlatSection() override {}
    void writeFlat(GUID, const uint64_t *, size_t) override {}
    void endFlatSection() override {}
};

int main() {
    __llvm_ctx_profile_start_collection(0);
    root(10), root(5);
    Printer printer;
    return !__llvm_ctx_profile_fetch(printer);
}
