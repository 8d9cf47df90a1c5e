# Benchmarks and the long suite for LLVM IR and calling contexts.
.PHONY: bench-ir bench-contexts test-ir-long

bench-ir bench-contexts: bench-%: .venv/installed packages-test-ir
	$(BIN)/python benchmarks/$*/run.py

test-ir-long: .venv/installed packages-test-ir
	HOTFOLD_TEST_SEEDS=300 $(BIN)/pytest -q -n auto tests/ir tests/contexts -k "generated or random"
