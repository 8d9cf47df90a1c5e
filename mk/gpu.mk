DARKTABLE := build/gpu/darktable
TRITON := build/gpu/triton

.PHONY: test-gpu-long bench-gpu
test-gpu-long: .venv/installed packages-test-gpu $(DARKTABLE) $(TRITON)-ir
	$(BIN)/pytest -q -n auto tests/gpu/long_*.py

bench-gpu: .venv/installed packages-test-gpu $(DARKTABLE)
	PYTHONPATH=tests $(BIN)/python benchmarks/gpu/speed.py $(DARKTABLE)/usr/share/darktable/kernels

# Kept apart from .venv, since it is large and only these tests need it.
$(TRITON): | .venv/installed
	rm -rf $@.partial && $(BIN)/pip install --quiet --no-deps --target $@.partial triton==3.9.0
	mv $@.partial $@

$(TRITON)-ir: tests/gpu/triton_kernels.py | $(TRITON)
	rm -rf $@ $@.partial
	PYTHONPATH=$(TRITON) TRITON_CACHE_DIR=$(TRITON)-cache $(BIN)/python $< $@.partial --all
	mv $@.partial $@

# Unpacked, not installed: only its OpenCL kernels are needed.
$(DARKTABLE):
	rm -rf $@.partial && mkdir -p $@.partial
	cd $@.partial && apt-get download -qq darktable && dpkg-deb --extract darktable_*.deb . && rm darktable_*.deb
	mv $@.partial $@
