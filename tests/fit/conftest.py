import pytest
from fit import tools


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """Linked as BOLT needs it."""
    flags = "-Wl,--emit-relocs", "-fno-reorder-blocks-and-partition"
    return tools.compiled(tmp_path_factory.mktemp("machine") / "machine", *flags)


@pytest.fixture(scope="session")
def counts(machine):
    return tools.recorded(machine)


@pytest.fixture(scope="session")
def rounds(machine):
    """As many as give about 3,000 samples, however fast the CPU is and however often the kernel lets perf sample."""
    trial, data = 1000000, machine.with_name("trial.data")
    while (found := tools.sample_count(tools.sampled(data, machine, trial))) < 100:
        trial *= 4
    return trial * 3000 // found


@pytest.fixture(scope="session")
def bolts_fdata(machine):
    counting, fdata = machine.with_name("bolt-counting"), machine.with_name("bolt.fdata")
    flags = "-instrument", f"-instrumentation-file={fdata}", tools.BOLT_RUNTIME
    tools.run("llvm-bolt-22", machine, "-o", counting, *flags)
    tools.run(counting, 100000)
    return fdata
