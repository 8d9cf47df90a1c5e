# Benchmarks and the long suite for LLVM IR and calling contexts.
.PHONY: bench-ir bench-contexts bench-builds bench-paths test-ir-long

bench-ir bench-contexts: bench-%: .venv/installed packages-test-ir
	$(BIN)/python benchmarks/$*/run.py
bench-contexts: packages-bench

bench-builds: .venv/installed packages-test-ir packages-bench
	$(BIN)/python benchmarks/contexts/builds.py

bench-paths: .venv/installed packages-bench
	$(BIN)/python benchmarks/contexts/recording.py

test-ir-long: .venv/installed packages-test-ir
	HOTFOLD_TEST_SEEDS=300 $(BIN)/pytest -q -n auto tests/ir tests/contexts -k "generated or random"
	$(BIN)/pytest -q -n auto -m long tests/contexts
