.PHONY: bench bench-levers corpus test-binary-long

# SUBJECTS and PROGRAMS pick some by name.
bench: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(SUBJECTS)

bench-levers: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(or $(SUBJECTS),sqlite lua perl cpython llvm) --rounds 5 --levers

corpus: .venv/installed packages-corpus
	$(BIN)/python benchmarks/corpus/run.py $(PROGRAMS)

test-binary-long: .venv/installed packages-test-binary
	HOTFOLD_TEST_SEEDS=200 $(BIN)/pytest -q -n auto tests/binary/test_random_programs.py
