# Samples against counts, the model that reads them, and the report.
.PHONY: bench-fit sample-model report-picture
TORCH := build/torch
FIT_PYTHON := PYTHONPATH=tests:benchmarks/binary $(BIN)/python

bench-fit: .venv/installed packages-test-fit packages-bench
	$(FIT_PYTHON) benchmarks/fit/run.py $(OPTIONS)

# Rewrites the weights in the package.
sample-model: .venv/installed packages-bench packages-corpus $(TORCH)
	OMP_NUM_THREADS=1 PYTHONPATH=benchmarks/binary:$(TORCH) $(BIN)/python benchmarks/fit/train_model.py

# Kept apart from .venv, since it is large and only the training needs it.
$(TORCH): | .venv/installed
	rm -rf $@.partial && $(BIN)/pip install --quiet --target $@.partial torch==2.13.0
	mv $@.partial $@

report-picture: .venv/installed packages-test-fit
	$(FIT_PYTHON) benchmarks/fit/picture.py docs/report.png
