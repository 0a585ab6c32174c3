import ml_dtypes
import numpy as np
import pytest
import torch

import xqajit
from tests.attention.running import check, profiled
from xqajit.ops.cases import TOLERANCE, relative_error
from xqajit.ops.sdpa.cases import build


def sample(count=37, length=70, dtype="float16", size=64, mask="none", **options):
    return build(xqajit.SdpaSpec(size, 2, 1, dtype=dtype, mask=mask), "sample", 2, count, length, **options)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 64), ("float32", 64), ("bfloat16", 21)])
def test_agrees_with_torch_in_float64(engine, dtype, size):
    case = sample(dtype=dtype, size=size, mask="added")
    q, k, v, mask = (torch.from_numpy(case.arguments[name].astype(np.float64)) for name in ("q", "k", "v", "mask"))
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    assert relative_error(check(case, engine, xqajit.sdpa)[0], want.numpy()) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("causal", ["top_left", "bottom_right"])
def test_more_queries_than_keys(engine, dtype, causal):
    check(sample(150, 20, dtype, causal=causal, window=9), engine, xqajit.sdpa)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_keys(engine, dtype):
    out, lse = xqajit.sdpa(**sample(length=0, dtype=dtype).arguments, engine=engine)
    assert not out.any()
    assert np.isneginf(lse).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_row_masked_with_the_lowest_number_averages_as_in_torch(engine, dtype):
    case = sample(dtype=dtype)
    q, v = case.arguments["q"], case.arguments["v"]
    mask = np.zeros((37, 1), q.dtype)
    mask[5] = ml_dtypes.finfo(q.dtype).min
    out, _ = xqajit.sdpa(**case.arguments, mask=mask, engine=engine)
    assert relative_error(out[:, 1, 5], v[:, 0].astype(np.float64).mean(1)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("others", "chosen"), [(0, 3e38), (2.5e38, 3.3e38), (-3.3e38, -2.5e38)])
def test_the_largest_of_a_masks_extremes_takes_all_the_weight(engine, dtype, others, chosen):
    case = sample(dtype=dtype)
    q, v = case.arguments["q"], case.arguments["v"]
    mask = np.where(np.arange(70) == 9, chosen, others).astype(q.dtype)
    out, _ = xqajit.sdpa(**case.arguments, mask=mask, engine=engine)
    assert relative_error(out[:, 1, 5], v[:, 0, 9].astype(np.float64)) < TOLERANCE[dtype]


def test_keys_that_tma_or_wide_loads_cannot_read(engine):
    case = sample()
    k = case.arguments["k"]
    for odd in (np.broadcast_to(k[:, :, :1], k.shape), k[:, :, ::-1], np.concatenate([k[..., :1], k], -1)[..., 1:]):
        case.arguments["k"] = odd
        check(case, engine, xqajit.sdpa)


def test_broadcast_or_absent_keys_cause_no_compile(emulated):
    case, engine = build(xqajit.SdpaSpec(64, 2, 2, dtype="float16"), "sample", 2, 70, 70), emulated()
    kernel = engine.kernel(xqajit.SdpaSpec(64, 2, 2, dtype="float16", max_q_len=70))
    k, v = case.arguments["k"], case.arguments["v"]
    case.arguments.update(k=np.broadcast_to(k[:1], k.shape), v=np.broadcast_to(v[:, :1], v.shape))
    assert case.error(kernel(**case.arguments), case.arguments) < case.tolerance
    assert not kernel(**case.arguments | {"k": k[:, :, :0], "v": v[:, :, :0]})[0].any()
    with pytest.raises(xqajit.InputError, match="k has a reversed axis"):
        kernel(**case.arguments | {"k": k[::-1]})


def test_causality_skips_hidden_tiles(emulated):
    spec = xqajit.SdpaSpec(64, 1, 1, dtype="float16")
    cases = [build(spec, "sample", 1, 512, 512, causal=causal) for causal in (True, False)]
    causal, full = (profiled(case, emulated(sm_count=1), xqajit.sdpa).global_bytes_read for case in cases)
    assert causal < 0.7 * full


@pytest.mark.parametrize(
    ("named", "changes"),
    [
        ("ambiguous", {"causal": True}),
        ("causal", {"causal": "left"}),
        ("window needs", {"window": 4}),
        ("key_format", {"key_format": "BHdS"}),
        ("does not broadcast", {"mask": np.ones((70, 37), bool)}),
        ("mask has type", {"mask": np.ones((37, 70), np.int32)}),
        ("mask has a stride", {"mask": np.ones((70, 37), bool).T}),
        ("v has shape", {"v": np.ones((2, 1, 69, 64), np.float16)}),
    ],
)
def test_a_wrong_argument_is_named(engine, named, changes):
    with pytest.raises(xqajit.InputError, match=named):
        xqajit.sdpa(**sample().arguments | changes, engine=engine)
