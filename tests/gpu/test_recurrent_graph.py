"""A recurrent layer's step in a graph. Skipped without a GPU."""

import numpy as np
import pytest

from tests.gpu import arrays
from tests.recurrent.running import CONVOLUTION, KDA, MAMBA, case_of
from xqajit.jit.op import op_of
from xqajit.ops.recurrent import batch
from xqajit.ops.recurrent.cases import Step


def step(counts, slots, accepted, before):
    lengths = np.add(counts, before).tolist()
    options = {"state_slots": slots, "accepted": accepted, "seq_lens": lengths, "null_slot": 0}
    return Step("", counts, options, pool=6, heads=1, seed=counts[0])


# They have the same shapes, but the prefills, the drafts, the padding and the bad slot change places.
STEPS = [
    step([1, 68, 1], [[1, 0], [2, 0], [0, 0]], [0, 0, 0], [9, 0, 0]),
    step([51, 2, 17], [[5, 0], [3, 4], [1, 0]], [0, 2, 0], [9, 9, 0]),
    step([33, 36, 1], [[2, 0], [2, 0], [4, 3]], [0, 0, 1], [0, 9, 9]),
]


@pytest.mark.parametrize("name", ["CuPy", "Torch"])
@pytest.mark.parametrize(("spec", "unsurveyed"), [(KDA, 0), (MAMBA, 256), (CONVOLUTION, 0)], ids=str)
def test_a_graph_replays_any_step(gpu_engine, monkeypatch, spec, unsurveyed, name):
    monkeypatch.setattr(batch, "MOST_UNSURVEYED", unsurveyed)
    library, cases = getattr(arrays, name)(), [case_of(spec, each) for each in STEPS]
    first = cases[0].arguments
    device = {key: library.upload(x) for key, x in first.items() if isinstance(x, np.ndarray)}
    library.wait()
    replay, y = library.capture(library.stream(), lambda: op_of(spec).function(**first | device, engine=gpu_engine))
    for case in cases:
        for key, x in device.items():
            library.overwrite(x, np.ascontiguousarray(case.arguments[key]))
        with arrays.settled(library):
            replay()
        assert case.error(library.download(y), {"state": library.download(device["state"])}) <= case.tolerance
