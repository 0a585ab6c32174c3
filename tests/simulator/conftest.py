import pytest

from tests.conftest import KERNELS


@pytest.fixture(scope="session")
def simulated():
    """simulated(sm_count) is an engine whose cubins run on that part of the simulated H100."""
    from benchmarks.simulator import H100, SimulatedEngine

    return lambda sm_count=2: SimulatedEngine(H100.part(sm_count), cache_dir=KERNELS)
