"""fp8_ds_mla and NVFP4: every code is read exactly, and stores round as the formats say."""

import ml_dtypes
import numpy as np
import pytest

import xqajit
from tests.attention.running import check, profiled, sample, small
from tests.marks import slow
from xqajit.ops.cases import relative_error
from xqajit.ops.packed import pack_nvfp4, pack_records, unpack_records
from xqajit.ops.sparse.cases import build as build_sparse

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FOUR_BITS = small(kv_dtype="nvfp4")


def lone_values(engine, records, dtype=BF16, heads=16):
    """A token that attends to one record gets its latent. With many heads, that is widened in shared memory."""
    q, slots = np.zeros((len(records), heads, 576), dtype), np.arange(len(records), dtype=np.int32)[:, None]
    cache = np.resize(records, (1, 64, 656))
    return xqajit.sparse_mla(q, cache, slots, scale=1.0, kv_dtype="fp8_ds_mla", engine=engine)[:, 0]


@pytest.mark.parametrize(
    ("arch", "dtype", "heads"),
    [
        ("sm_90a", BF16, 16),
        ("sm_90a", BF16, 32),
        slow("sm_80", BF16, 16),
        slow("sm_89", np.float16, 16),
        slow("sm_80", np.float16, 32),
    ],
)
def test_a_record_is_read_with_any_scale_and_rounded_once(emulated, arch, dtype, heads):
    scales = np.float32([[1, 0.0123, -3.3, 0], [127.9, 128, 101.3, 1e-3], [1e-30, 1e30, 7e4, 3e-9]])
    records = np.zeros((2 + (dtype == BF16), 656), np.uint8)
    records[:, :512] = np.resize(np.setdiff1d(np.arange(256), [0x7F, 0xFF]), 512)
    records[:, 512:528] = scales[: len(records)].view(np.uint8)
    got = lone_values(emulated(arch), records, dtype, heads).astype(np.float64)
    want = unpack_records(records)[:, :512]
    limits = ml_dtypes.finfo(dtype)
    assert (abs(got - want) <= np.maximum(0.51 * float(limits.eps) * abs(want), float(limits.smallest_subnormal))).all()


@pytest.mark.parametrize(("at", "byte"), [(3, 0x7F), (500, 0xFF), (slice(516, 520), 0xFF), (slice(654, 656), 0xFF)])
@pytest.mark.parametrize("heads", [16, 32])
def test_a_nan_in_a_record_stays_one(engine, at, byte, heads):
    records = pack_records(np.ones((2, 576)))
    records[0, at] = byte
    out = lone_values(engine, records, heads=heads).astype(np.float32)
    assert np.isnan(out[0]).all() and (out[1] == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_records_whose_scales_lie_far_apart_are_weighed_exactly(emulated, seed):
    """Scales rise, fall or jump between tokens, and so do the logits, which come from the rotary part alone."""
    rng, ramp = np.random.default_rng(seed), np.linspace(-1, 1, 256)
    exponents = 70 * np.stack([ramp, -ramp, rng.uniform(-1, 1, 256), np.full(256, -1)], -1)
    tokens = np.concatenate([rng.standard_normal((256, 512)), np.zeros((256, 64))], -1)
    tokens[:, 512], tokens[:, 513] = ramp, rng.uniform(-1, 1, 256)
    records = pack_records(tokens)
    records[:, 512:528] = (2**exponents * rng.choice([-1, 1], (256, 4))).astype(np.float32).view(np.uint8)
    q = np.zeros((1, 16, 576), BF16)
    q[0, :, 512:514] = rng.uniform(-15, 15, (16, 2))
    slots, engine = np.arange(256, dtype=np.int32)[None], emulated(sm_count=1 + seed)
    out = xqajit.sparse_mla(q, records.reshape(4, 64, 656), slots, scale=1.0, kv_dtype="fp8_ds_mla", engine=engine)
    keys = unpack_records(records)
    weights = np.exp(q[0].astype(np.float64) @ keys.T)
    want = (weights @ keys[:, :512] / weights.sum(-1, keepdims=True)).reshape(64, 128)
    errors = np.linalg.norm(out.astype(np.float64).reshape(64, 128) - want, axis=-1) / np.linalg.norm(want, axis=-1)
    assert errors.max() < 4e-3


@pytest.mark.parametrize(("arch", "rotary"), [("sm_90a", 64), ("sm_90a", 0), slow("sm_80", 64)])
def test_records_are_written_bit_for_bit(emulated, arch, rotary):
    sizes = np.repeat([1, 1e4, 1e-20, 0, 1], [128] * 4 + [rotary])
    tokens = (np.random.default_rng(0).standard_normal((3, 512 + rotary)) * sizes).astype(BF16)
    tokens[2, 5] = np.nan
    cache, slots = np.full((2, 3, 656), 0xFF, np.uint8), np.array([4, -1, 0])
    xqajit.append_mla(tokens[:, :512], tokens[:, 512:], cache, slots, kv_dtype="fp8_ds_mla", engine=emulated(arch))
    assert (cache[1, 1] == pack_records(tokens[0])).all() and (cache.reshape(6, -1)[[1, 2, 3, 5]] == 0xFF).all()
    assert np.isnan(unpack_records(cache[0, 0])).tolist() == [True] * 128 + [False] * 448


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_a_types_largest_values_stay_within_it_in_a_record(engine, dtype):
    """They are read in the model's type. An infinity still invalidates its group."""
    largest = float(ml_dtypes.finfo(dtype).max)
    latent, cache = (
        np.resize(np.array([largest, -largest, 0.97 * largest], dtype), (1, 512)),
        np.zeros((1, 1, 656), "B"),
    )
    latent[0, -1] = np.inf
    xqajit.append_mla(latent, latent[:, :64], cache, np.int32([0]), kv_dtype="fp8_ds_mla", engine=engine)
    got, want = unpack_records(cache)[0, 0, :512], latent[0, :384].astype(np.float64)
    assert (abs(got[:384]) <= largest).all() and np.allclose(got[:384], want, rtol=2**-4, atol=0)
    assert np.isnan(got[384:]).all()


@pytest.mark.parametrize(
    ("arch", "count"), [("sm_90a", 1), slow("sm_80", 1), slow("sm_120", 1), slow("sm_90a", 16), slow("sm_120", 16)]
)
def test_every_four_bit_code_is_read_exactly_under_every_scale(emulated, arch, count):
    """Each of a sequence's queries sees one key. Many of them take the path that widens in shared memory."""
    rng, sequences = np.random.default_rng(0), 32 // count
    data = np.zeros((32, 16, 2, 32), np.uint8)
    codes = rng.permuted(np.tile(np.arange(16, dtype=np.uint8), (32, 2, 4, 1)), axis=-1).reshape(32, 2, 64)
    blocks, scales = np.full((32, 16, 2, 4), 0x7F, np.uint8), np.arange(256, dtype=np.uint8).reshape(32, 2, 4)
    scales[scales & 0x7F == 0x7F] = 0
    at = np.divmod(np.arange(32), count)
    data[at], blocks[at] = codes[..., ::2] | codes[..., 1::2] << 4, scales
    out = xqajit.decode_attention(
        np.zeros((sequences, count, 8, 64), np.float16),
        data,
        data,
        np.full(sequences, count, np.int32),
        page_table=np.arange(sequences, dtype=np.int32)[:, None],
        kv_dtype="nvfp4",
        k_block_scales=blocks,
        v_block_scales=blocks.view(E4M3),
        window=1,
        engine=emulated(arch),
    )
    assert (out.reshape(32, 8, 64)[:, ::4] == E2M1[codes] * scales.view(E4M3).astype(np.float64).repeat(16, -1)).all()


def awkward_blocks():
    """[2, 2, 64]: ties, saturation, a scale that rounds to 0, zeros, and ordinary blocks."""
    x = np.random.default_rng(0).standard_normal((16, 16)) * np.geomspace(1e-3, 500, 16)[:, None]
    x[0] = [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5, 0.26]
    x[1], x[2], x[3] = 0, 1e-4, np.linspace(-6e4, 6e4, 16)
    return x.reshape(2, 2, 64).astype(np.float16)


def empty_caches():
    widths = {"k_cache": 32, "v_cache": 32, "k_block_scales": 4, "v_block_scales": 4}
    return {name: np.full((2, 16, 2, width), 0xFF, np.uint8) for name, width in widths.items()}


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_four_bits_are_written_bit_for_bit(emulated, arch):
    x, caches = awkward_blocks(), empty_caches()
    x[1, 1, 63] = np.nan
    options = {"k_scale": 0.5, "v_scale": np.float32([1, 4]), "kv_dtype": "nvfp4"}
    xqajit.append_kv(x, x, slots=np.int32([17, 3]), **caches, **options, engine=emulated(arch))
    for side in "kv":
        data, scales = (caches[f"{side}_{name}"][[1, 0], [1, 3]] for name in ("cache", "block_scales"))
        want_data, want_scales = pack_nvfp4(x.astype(np.float64) / np.reshape(options[f"{side}_scale"], (-1, 1)))
        assert (data.ravel() == want_data.ravel())[:-8].all() and (scales.ravel() == want_scales.ravel())[:-1].all()
        assert np.isnan(scales.view(E4M3)[1, 1, 3]) and (caches[f"{side}_block_scales"] != 0xFF).sum() == 16


@pytest.mark.slow
@pytest.mark.parametrize(("style", "rotary_dim"), [("neox", 24), ("gptj", 64)])
def test_a_fused_append_stores_what_append_kv_does(engine, style, rotary_dim):
    x, fused, apart, rope = awkward_blocks(), empty_caches(), empty_caches(), xqajit.Rope(rotary_dim, style=style)
    common = {"kv_dtype": "nvfp4", "k_scale": 0.3, "rope": rope, "positions": np.int32([5, 900]), "engine": engine}
    xqajit.append_kv(x, x, slots=np.int32([0, 16]), **apart, **common)
    table, q = np.int32([[0], [1]]), np.ones((2, 8, 64), np.float16)
    xqajit.decode_attention(q, seq_lens=np.int32([1, 1]), page_table=table, k_new=x, v_new=x, **fused, **common)
    assert all((fused[name] == apart[name]).all() for name in fused)


def test_data_and_block_scales_are_read_once(emulated):
    engine = emulated(sm_count=1)
    short, long = (profiled(sample(FOUR_BITS, [length]), engine).global_bytes_read for length in (256, 768))
    assert 1 <= (long - short) / (512 * 2 * 2 * 36) < 1.05


@pytest.mark.slow
def test_a_records_scale_keeps_its_precision(engine):
    """Logits of 30 would show a scale that was rounded to 16 bits."""
    case = build_sparse(xqajit.SparseMlaSpec(16, kv_dtype="fp8_ds_mla", page_size=64), "", [64], scale=0.04)
    keys = 1 + 0.02 * np.random.default_rng(0).standard_normal((2, 64, 576))
    keys[..., ::128] = 1.2 * np.random.default_rng(1).uniform(1, 2, (2, 64, 5))
    case.arguments.update(kv_cache=pack_records(keys), q=np.ones((1, 16, 576), BF16))
    lse = check(case, engine, xqajit.sparse_mla)[1]
    logits = 0.04 * unpack_records(case.arguments["kv_cache"][1]).sum(-1)
    assert relative_error(lse, np.full((1, 16), np.logaddexp.reduce(logits))) < 3e-4


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"v_block_scales": None}, r"needs v_block_scales, e4m3 or uint8 of shape \[2, 16, 2, 4\]"),
        ({"k_block_scales": np.zeros((2, 16, 2, 8), np.uint8)}, "k_block_scales has shape"),
        ({"k_block_scales": np.zeros((2, 16, 2, 4), np.float16)}, "k_block_scales has type"),
        ({"k_block_scales": np.zeros((2, 16, 2, 6), np.uint8)[..., :4]}, "multiples of 4 bytes"),
        ({"v_cache": np.zeros((2, 16, 2, 48), np.uint8)}, "head size=96 must be a multiple of 64"),
        ({"q": np.zeros((1, 8, 128), np.float16)}, "heads of size 64 .*two to a byte"),
        ({"kv_dtype": None}, "only kv_dtype='nvfp4' has them"),
        ({"kv_dtype": None, "k_block_scales": None, "v_block_scales": None}, "are kv_dtype='nvfp4'"),
        ({"kv_dtype": "fp8_ds_mla"}, "not supported"),
    ],
)
def test_a_wrong_argument_is_named(emulated, wrong, cause):
    with pytest.raises(xqajit.Error, match=cause):
        xqajit.decode_attention(**sample(FOUR_BITS, [4]).arguments | wrong, engine=emulated())
