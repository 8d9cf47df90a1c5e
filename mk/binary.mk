.PHONY: bench bench-levers bench-mix corpus test-binary-long fuzz mutants

# SUBJECTS and PROGRAMS pick some by name. OPTIONS go to the benchmark; OPTIONS=--help lists them.
bench: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(SUBJECTS) $(OPTIONS)

bench-levers: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(or $(SUBJECTS),sqlite lua perl cpython llvm) --rounds 5 --levers $(OPTIONS)

# The instructions run, by kind.
bench-mix: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/instruction_mix.py $(SUBJECTS) $(OPTIONS)

corpus: .venv/installed packages-corpus
	$(BIN)/python benchmarks/corpus/run.py $(PROGRAMS)

test-binary-long: .venv/installed packages-test
	HOTFOLD_TEST_SEEDS=200 $(BIN)/pytest -q -n auto tests/binary/test_random_programs.py tests/binary/test_regions.py
	$(BIN)/pytest -q -n auto -m long tests/binary tests/debugging tests/habits tests/tracing

# Two programs for each seed.
SEEDS ?= 1000
fuzz: .venv/installed packages-test-binary packages-fuzz
	HOTFOLD_TEST_SEEDS=$(SEEDS) $(BIN)/pytest -q -n auto -o tmp_path_retention_policy=failed tests/binary/long_fuzz.py

mutants: .venv/installed packages-mutants
	$(BIN)/python benchmarks/mutation/run.py
