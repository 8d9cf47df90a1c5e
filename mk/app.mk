# Whole applications.
.PHONY: demo bench-app

demo: .venv/installed
	mkdir -p build
	$(BIN)/hotfold app optimize -o build/demo-app --check-file build/demo.o -- g++ -O2 -c examples/train.cpp -o build/demo.o
	$(BIN)/hotfold app bench build/demo-app -- g++ -O2 -S examples/judge.cpp -o -

# APPLICATIONS picks some by name. `debian` needs root.
bench-app: .venv/installed packages-app
	$(BIN)/python benchmarks/app/run.py $(APPLICATIONS)
