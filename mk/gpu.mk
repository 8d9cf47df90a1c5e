DARKTABLE := build/gpu/darktable

.PHONY: test-gpu-long bench-gpu
test-gpu-long: .venv/installed packages-test-gpu $(DARKTABLE)
	$(BIN)/pytest -q -n auto tests/gpu/long_*.py

bench-gpu: .venv/installed packages-test-gpu $(DARKTABLE)
	PYTHONPATH=tests $(BIN)/python benchmarks/gpu/speed.py $(DARKTABLE)/usr/share/darktable/kernels

# Unpacked, not installed: only its OpenCL kernels are needed.
$(DARKTABLE):
	rm -rf $@.partial && mkdir -p $@.partial
	cd $@.partial && apt-get download -qq darktable && dpkg-deb --extract darktable_*.deb . && rm darktable_*.deb
	mv $@.partial $@
