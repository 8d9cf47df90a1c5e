# Samples against counts on cc1plus, and the report.
.PHONY: bench-fit report-picture
FIT_PYTHON := PYTHONPATH=tests:benchmarks/binary $(BIN)/python

bench-fit: .venv/installed packages-test-fit
	$(FIT_PYTHON) benchmarks/fit/run.py

report-picture: .venv/installed packages-test-fit
	$(FIT_PYTHON) benchmarks/fit/picture.py docs/report.png
