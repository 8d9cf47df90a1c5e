.PHONY: demo bench bench-levers corpus test-binary-long

CC1PLUS = $(shell g++ -print-prog-name=cc1plus)
COMPILE = {} -quiet -imultiarch x86_64-linux-gnu -D_GNU_SOURCE -O2

demo: .venv/installed
	mkdir -p build/demo
	$(BIN)/hotfold optimize "$(CC1PLUS)" -o build/demo/cc1plus.fast -- $(COMPILE) examples/train.cpp -o /dev/null
	$(BIN)/hotfold bench "$(CC1PLUS)" build/demo/cc1plus.fast -- $(COMPILE) examples/judge.cpp -o -

# SUBJECTS and PROGRAMS pick some by name.
bench: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(SUBJECTS)

bench-levers: .venv/installed packages-bench
	$(BIN)/python benchmarks/binary/run.py $(or $(SUBJECTS),sqlite lua perl cpython llvm) --rounds 5 --levers

corpus: .venv/installed packages-corpus
	$(BIN)/python benchmarks/corpus/run.py $(PROGRAMS)

test-binary-long: .venv/installed packages-test-binary
	HOTFOLD_TEST_SEEDS=200 $(BIN)/pytest -q -n auto tests/binary/test_random_programs.py
