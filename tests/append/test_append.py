import mmap

import numpy as np
import pytest

import xqajit
from tests.rope.streaming import ARCHS, accesses, check_cases, draw, profiled
from xqajit import AppendMlaSpec, AppendSpec, ConcatMlaSpec, InputError, Rope, dtypes
from xqajit.ops.append.reference import appended
from xqajit.ops.cases import poison

PLAIN = [AppendSpec(128), AppendSpec(72, "float16", "int8"), AppendSpec(8, "bfloat16", "float8_e5m2")]
ROTATING = [AppendSpec(64, "float16", "float8_e4m3", "neox"), AppendSpec(64, "bfloat16", None, "gptj")]
MLA = [AppendMlaSpec(), AppendMlaSpec("float16", "float8_e4m3")]
SPECS = [*PLAIN, *ROTATING, *MLA, ConcatMlaSpec()]


def exactly(cache, tokens, slots, scale):
    """The bytes of the cache afterwards. The scales are powers of two, so only the last rounding is inexact."""
    want = appended(cache, tokens, slots, scale)
    return (np.rint(want) if cache.dtype == np.int8 else want).astype(cache.dtype).tobytes()


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_edge_cases(engine, spec):
    check_cases(engine, spec)


@pytest.mark.parametrize("seed", range(24))
def test_random_kv_is_stored_exactly(engine, seed):
    rng, spec = np.random.default_rng(seed), PLAIN[seed % len(PLAIN)]
    pages, page_size, heads = rng.integers(1, [4, 8, 7])
    slots = rng.permutation(np.arange(-2, pages * page_size + 2))[:9]
    if seed % 2:
        slots[0] += 2**32  # inside the cache, if only its low word were read
    k, v = (draw(rng, (len(slots), heads, spec.head_size), spec.dtype) for _ in "kv")
    layout = rng.choice(["NHD", "HND"])
    axes = (0, 1, 2, 3) if layout == "NHD" else (0, 2, 1, 3)
    shape = np.array([pages, page_size, heads, spec.head_size])[list(axes)]
    k_cache, v_cache = poison((pages, 2, *shape[1:]), dtypes.NUMPY[spec.kv_dtype]).swapaxes(0, 1)
    k_scale = v_scale = 1.0
    if spec.kv_dtype != spec.dtype:
        k_scale, v_scale = np.exp2(-rng.integers(17, size=heads)).astype(np.float32), 2.0**-6
    want = [exactly(k_cache.transpose(axes), x, slots, scale) for x, scale in [(k, k_scale), (v, v_scale)]]
    xqajit.append_kv(k, v, k_cache, v_cache, slots, kv_layout=layout, k_scale=k_scale, v_scale=v_scale, engine=engine)
    assert [cache.transpose(axes).tobytes() for cache in (k_cache, v_cache)] == want


@pytest.mark.parametrize("seed", range(12))
def test_random_latents_are_stored_exactly(engine, seed):
    rng, spec = np.random.default_rng(seed), MLA[seed % 2]
    sizes = [(512, 64), (1024, 128), (13, 3)][seed % 3]
    latent, k_rope = (draw(rng, (6, size), spec.dtype) for size in sizes)
    cache, slots = poison((3, 5, sum(sizes)), dtypes.NUMPY[spec.kv_dtype]), rng.permutation(19)[:6] - 2
    scale = np.float32([2**-8]) if seed % 2 else 1.0
    want = exactly(cache, np.hstack([latent, k_rope]), slots, scale)
    xqajit.append_mla(latent, k_rope, cache.view(np.uint8) if seed % 2 else cache, slots, kv_scale=scale, engine=engine)
    assert cache.tobytes() == want


@pytest.mark.parametrize("seed", range(24))
def test_random_keys_are_joined_exactly(engine, seed):
    rng, dtype = np.random.default_rng(seed), ["float16", "float32", "float8_e4m3"][seed % 3]
    tokens, heads = rng.integers(1, [4, 20])
    nope, rope = rng.integers(0, 40, 2) * rng.choice([1, 4, 16])
    k_nope, k_rope, k = (draw(rng, (tokens, *row), dtype) for row in [(heads, nope), (1, rope), (heads, nope + rope)])
    xqajit.concat_mla_k(k, k_nope, k_rope, engine=engine)
    assert k.tobytes() == np.concatenate([k_nope, k_rope.repeat(heads, 1)], -1).tobytes()


@pytest.mark.slow
def test_a_separate_append_stores_the_bits_of_a_fused_one(engine):
    rng, rope, lens = np.random.default_rng(0), Rope(32), np.int32([1, 1, 1])
    q, k, v = rng.standard_normal((3, 3, 2, 64)).astype(np.float16)
    fused, apart = poison((2, 2, 3, 16, 2, 64), dtypes.NUMPY["float8_e4m3"])
    options = {"rope": rope, "positions": np.array([3, 70_000, 9]), "k_scale": 0.03, "v_scale": 0.07, "engine": engine}
    table = np.int32([[0], [1], [2]])
    xqajit.decode_attention(q, *fused, lens, page_table=table, k_new=k, v_new=v, **options)
    xqajit.append_kv(k, v, *apart, np.int32([0, 16, 32]), **options)
    assert fused.tobytes() == apart.tobytes() and not np.isnan(apart[:, :, 0]).any()


def test_padding_that_shares_a_slot_does_no_harm(engine):
    k, caches = np.ones((40, 1, 128), dtypes.NUMPY["bfloat16"]), np.zeros((2, 1, 4, 1, 128), dtypes.NUMPY["bfloat16"])
    xqajit.append_kv(k, k, *caches, np.int32([2] + [0] * 39), engine=engine)
    assert (caches[:, 0, :, 0] == np.array([[1], [0], [1], [0]])).all()


def test_a_page_beyond_four_gibibytes(emulated):
    memory = np.frombuffer(mmap.mmap(-1, 2**32 + 2**16, mmap.MAP_PRIVATE), np.int8)
    caches = np.lib.stride_tricks.as_strided(memory, (2, 3, 1, 1, 72), (1024, 2**31 + 4096, 0, 0, 1))
    k = np.full((1, 1, 72), 5, np.float16)
    xqajit.append_kv(k, -k, *caches, np.int32([2]), engine=emulated())
    assert (caches[:, :, 0, 0] == np.array([[0, 0, 5], [0, 0, -5]])[..., None]).all()


def test_each_byte_moves_once_in_wide_accesses(emulated):
    def ones(*shape):
        return np.ones(shape, dtypes.NUMPY["bfloat16"])

    for function, read, arguments in [
        (xqajit.append_kv, 2 * 5 * 8 * 128, (*ones(2, 5, 8, 128), *ones(2, 1, 16, 8, 128), np.arange(5))),
        (xqajit.append_mla, 5 * 576, (ones(5, 512), ones(5, 64), ones(1, 16, 576), np.arange(5))),
        (xqajit.concat_mla_k, 3 * (16 * 128 + 64), (ones(3, 16, 192), ones(3, 16, 128), ones(3, 1, 64))),
    ]:
        profile = profiled(emulated, function, *arguments)
        assert profile.launches == 1 and 2 * read <= profile.global_bytes_read < 2.02 * read
        assert accesses(profile, "ld") == accesses(profile, "st") == {16}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"rope": Rope(64)}, "rope and positions"),
        ({"positions": np.arange(3)}, "rope and positions"),
        ({"kv_layout": "HND"}, "k_cache has 16 "),
        ({"k_scale": 0.5}, "k_scale"),
        ({"kv_dtype": "fp8"}, "kv_dtype"),
        ({"slots": np.arange(4)}, "slots"),
        ({"v": np.ones((3, 2, 64), np.float32)}, "v has type float32"),
        ({"v_cache": np.zeros((1, 16, 2, 65), np.float16)[..., :64]}, "v_cache's address and strides"),
    ],
)
def test_wrong_arguments_are_named_and_nothing_is_written(engine, wrong, cause):
    new, (k_cache, v_cache) = np.ones((3, 2, 64), np.float16), np.zeros((2, 1, 16, 2, 64), np.float16)
    right = {"k": new, "v": new, "k_cache": k_cache, "v_cache": v_cache, "slots": np.arange(3)}
    with pytest.raises(InputError, match=cause):
        xqajit.append_kv(**right | wrong, engine=engine)
    assert not k_cache.any()


def test_widths_that_do_not_add_up_are_refused(engine):
    x = np.ones((2, 1, 64), np.float16)
    with pytest.raises(InputError, match=r"kv_cache has shape .* 128\]"):
        xqajit.append_mla(x[:, 0], x[:, 0], np.ones((1, 4, 576), np.float16), np.arange(2), engine=engine)
    with pytest.raises(InputError, match=r"k has shape .* 128\]"):
        xqajit.concat_mla_k(x.copy(), x, x, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_no_stack_frame(emulated, arch):
    assert not any(emulated().compile(spec, arch).stack_bytes for spec in SPECS)


@pytest.mark.parametrize("bad", [0, -1, 1e-40, np.inf])
def test_a_scale_that_the_host_refuses_stores_nan(engine, bad):
    e4m3, slots = dtypes.NUMPY["float8_e4m3"], np.int32([0])
    k, caches, rope = np.ones((1, 2, 64), np.float16), np.zeros((2, 1, 1, 2, 64), e4m3), Rope(64)
    xqajit.append_kv(k, k, *caches, slots, k_scale=np.float32([bad, 1]), rope=rope, positions=slots, engine=engine)
    assert np.isnan(caches[0, 0, 0, 0]).all() and (caches.reshape(4, 64)[1:] == 1).all()
    latents = np.zeros((1, 1, 128), e4m3)
    xqajit.append_mla(k[:, 0], k[:, 1], latents, slots, kv_scale=np.float32([bad]), engine=engine)
    assert np.isnan(latents).all()
