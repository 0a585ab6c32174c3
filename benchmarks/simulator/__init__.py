"""A simulated H100, which executes sm_90a cubins and times them. docs/simulator.md describes the model.

Our own calls run on it through an engine:

    engine = SimulatedEngine()
    with engine.timing() as gpu:
        xqajit.decode_attention(..., engine=engine)
    print(gpu.seconds)

Any other cubin runs through `SimulatedGpu.launch`; xqa.py is the example, built on peer_build.py and tensors.py.
"""

from benchmarks.simulator.engine import SimulatedEngine
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.gpu import SimulatedGpu
from benchmarks.simulator.hardware import H100, Hardware

__all__ = ["H100", "Hardware", "SimulatedEngine", "SimulatedGpu", "SimulatorError"]
