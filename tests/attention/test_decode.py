"""One token for each sequence, over the layouts and types of a cache."""

import numpy as np
import pytest
import torch

import xqajit
from tests.attention.running import check, decode, sample, small
from tests.marks import quick_only, slow
from xqajit import dtypes
from xqajit.ops.cases import poison, relative_error


def test_agrees_with_torch_in_float64(engine):
    case = sample(small(page_size=None), [77])
    q, k, v = (torch.from_numpy(case.arguments[name].astype(np.float64)) for name in ("q", "k_cache", "v_cache"))
    k, v = (x[:, :77].transpose(1, 2) for x in (k, v))
    want = torch.nn.functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]
    assert relative_error(check(case, engine)[0], want.numpy()) < 1e-3


@pytest.mark.parametrize(
    ("size", "heads", "kv_heads", "page_size"),
    [slow(8, 2, 1, 2), slow(80, 2, 2, 1024), (128, 14, 2, 1), (512, 8, 1, 16)],
)
def test_shapes(engine, size, heads, kv_heads, page_size):
    check(sample(xqajit.DecodeSpec(size, heads, kv_heads, page_size=page_size), [131, 0, 5]), engine)


@pytest.mark.parametrize("arch", ["sm_80", slow("sm_90a")])
@pytest.mark.parametrize("kv_dtype", quick_only(["float8_e4m3", "int8"], dtypes.QUANTIZED))
def test_every_stored_byte_widens_exactly(emulated, arch, kv_dtype):
    """A lone token's output is its value."""
    v = np.arange(256, dtype=np.uint8).view(dtypes.NUMPY[kv_dtype]).reshape(4, 1, 1, 64)
    out = xqajit.decode_attention(
        np.ones((4, 1, 64), np.float16), np.zeros_like(v), v, np.ones(4, np.int32), engine=emulated(arch)
    )
    np.testing.assert_array_equal(out, v[:, 0].astype(np.float16))


@pytest.mark.parametrize("power", [-100, 100])
def test_bfloat16_queries_keep_their_range_over_an_8_bit_head_of_72(engine, power):
    case = sample(small(head_size=72, dtype="bf16", kv_dtype="fp8"), [90], k_scale=2.0**-power)
    case.arguments["q"] *= dtypes.NUMPY["bfloat16"].type(2.0**power)
    check(case, engine)


def test_uint8_stands_for_fp8(engine):
    case = sample(small(kv_dtype="e5m2"), [40])
    as_bytes = {name: case.arguments[name].view(np.uint8) for name in ("k_cache", "v_cache")}
    assert decode(case, engine, **as_bytes, kv_dtype="e5m2", out=None)[0].tobytes() == check(case, engine)[0].tobytes()


@pytest.mark.parametrize("count", [2, 20])
def test_any_strides_of_q_and_out(engine, count):
    case = sample(small(), [900, 33], count)
    q, out = poison((2, 2, count, 8, 67), np.float16)
    q[::-1, ..., 1:65] = case.arguments["q"]
    case.arguments.update(q=q[::-1, ..., 1:65], out=out[:, ::-1, :, 3:])
    check(case, engine)
    assert np.isnan(out[..., :3]).all()


def test_out_may_be_q(engine):
    case = sample(small(), [900, 33])
    want = check(case, engine)[0].tobytes()
    assert decode(case, engine, out=case.arguments["q"])[0].tobytes() == want


def test_pages_beyond_32_bit_offsets(emulated):
    case = sample(small(), [40])
    want = check(case, emulated())[0].copy()
    huge, table = np.zeros((1_100_000, 2, 16, 2, 64), np.float16), np.int32([[1_099_999, 2**18, 2**19]])
    for side, name in enumerate(("k_cache", "v_cache")):
        huge[table[0], side] = case.arguments[name][case.arguments["page_table"][0, :3]]
    out, _ = decode(case, emulated(), k_cache=huge[:, 0], v_cache=huge[:, 1], page_table=table)
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("scale", [8.0, 1e9, -1.0, 0.0])
def test_any_scale(engine, scale):
    check(sample(small(), [700], scale=scale), engine)


@pytest.mark.parametrize(("softcap", "scale"), [(0.5, 0.5), (50.0, 0.5), (50.0, 4.0), (1e8, 0.5)])
def test_any_soft_cap(engine, softcap, scale):
    """The emulator's tanh is exact, so only a GPU shows its error on logits near the cap."""
    check(sample(small(), [100], softcap=softcap, scale=scale), engine)


def test_the_same_call_gives_the_same_bits(engine):
    case = sample(small(), [900, 20])
    first = check(case, engine)[0].tobytes()
    check(sample(small(), [300, 1, 300]), engine)
    assert check(case, engine)[0].tobytes() == first


def test_an_empty_batch_launches_nothing(emulated):
    case, engine = sample(small(), [5]), emulated()
    empty = {name: case.arguments[name][:0] for name in ("q", "out", "seq_lens", "page_table")}
    with engine.emulator.profile() as profile:
        out, lse = decode(case, engine, **empty)
    assert (out.shape, lse.shape, profile.launches) == ((0, 8, 64), (0, 8), 0)
