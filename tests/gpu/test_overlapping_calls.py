"""Layers of a server, whose launches overlap on sm_90 and later, against the same launches one at a time."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, small
from tests.gpu.arrays import CuPy, settled
from tests.gpu.test_streams_and_graphs import ON_DOUBLE
from xqajit.jit.op import op_of
from xqajit.ops.attention.samples import locate
from xqajit.ops.decode.cases import build as build_decode
from xqajit.ops.mla.cases import build as build_mla

LAYERS, LONGEST = (2, 600) if ON_DOUBLE else (8, 6000)
LENS, COUNTS = [LONGEST, 50, 70, 9, 200], [1, 40, 8, 1, 4]  # every tier, and a sequence that is split and merged


def newest_slots(arguments, page_size):
    """Where the tokens of the queries lie, and -1 for q's spare rows."""
    slots = []
    for sequence, (length, count) in enumerate(zip(LENS, COUNTS, strict=True)):
        pages, offsets = locate(arguments["page_table"], page_size, sequence, np.arange(length - count, length))
        slots += (pages * page_size + offsets).tolist()
    return np.int32(slots + [-1] * (len(arguments["q"]) - len(slots)))


def grouped_layer(x, arguments, slots, engine):
    """The layer before gave `x`, which is this one's query, key and value, so each launch needs the last one's work."""
    xqajit.append_kv(x[:, :2], x[:, 2:4], arguments["k_cache"], arguments["v_cache"], slots, engine=engine)
    return xqajit.decode_attention(**arguments | {"q": x}, engine=engine)


def latent_layer(x, arguments, slots, engine):
    rotary = arguments["q"][..., 512:]
    xqajit.append_mla(x[:, 0], rotary[:, 0], arguments["kv_cache"], slots, engine=engine)
    return xqajit.mla_decode(**arguments | {"q": (x, rotary)}, engine=engine)


@pytest.mark.parametrize("captured", [False, True], ids=["launched", "captured"])
@pytest.mark.parametrize(
    ("spec", "build", "layer"),
    [(small(max_q_len=40), build_decode, grouped_layer), (xqajit.MlaSpec(16, max_q_len=40), build_mla, latent_layer)],
    ids=["grouped", "latent"],
)
def test_layers_give_the_bits_of_launches_that_do_not_overlap(gpu_engine, engine, spec, build, layer, captured):
    case, library = build(spec, "layers", LENS, COUNTS), CuPy()
    out, _ = check(case, engine, op_of(spec).function)  # this engine waits after each launch
    host = case.arguments | {"out": None, "return_lse": False}
    host["slots"] = newest_slots(host, spec.page_size)
    device = {name: library.upload(x) if isinstance(x, np.ndarray) else x for name, x in host.items()}

    def layers(arguments, engine):
        arguments = dict(arguments)
        slots, x = arguments.pop("slots"), arguments["q"][..., : out.shape[-1]]
        for _ in range(LAYERS):
            x = layer(x, arguments, slots, engine)
        return x

    expected = layers(host, engine)
    assert np.isfinite(expected.astype(np.float32)).all()
    library.wait()
    replay, got = library.capture(library.stream(), lambda: layers(device, gpu_engine)) if captured else (None, None)
    for _ in range(1 if ON_DOUBLE else 50):
        with settled(library):
            if replay:
                replay()
            else:
                got = layers(device, gpu_engine)
        assert library.download(got).tobytes() == expected.tobytes()
