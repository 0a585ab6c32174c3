"""e4m3 queries over an e4m3 cache. The seeded draws combine them with the other features."""

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, decode, sample, small
from tests.marks import slow

DECODE = small(dtype="fp8")


def test_the_result_is_bfloat16_and_bytes_stand_for_e4m3(engine):
    case = sample(DECODE, [70, 0, 33], q_scale=0.375)
    out, _ = check(case, engine)
    as_bytes = {name: case.arguments[name].view(np.uint8) for name in ("q", "k_cache", "v_cache")}
    allocated, _ = decode(case, engine, out=None, **as_bytes)
    assert allocated.dtype.name == "bfloat16" and allocated.tobytes() == out.tobytes()


def test_a_bad_scale_in_an_array_gives_nan(engine):
    out, _ = decode(sample(DECODE, [70, 33]), engine, q_scale=np.float32([-1]))
    assert np.isnan(out.astype(np.float32)).all()


@pytest.mark.parametrize(("out_dtype", "new_dtype"), [("fp16", "bf16"), slow("bf16", "fp16")])
def test_new_tokens_and_results_have_either_16_bit_type(engine, out_dtype, new_dtype):
    check(sample(small(dtype="fp8", rope_style="neox", out_dtype=out_dtype, new_dtype=new_dtype), [70, 33]), engine)


@pytest.mark.parametrize(
    ("named", "changes"),
    [
        ("not float8_e5m2", {"kv_dtype": "e5m2"}),
        ("not nvfp4", {"kv_dtype": "nvfp4"}),
        ("not int8", dict.fromkeys(("k_cache", "v_cache"), np.zeros((2, 16, 2, 64), np.int8))),
        ("q_scale has shape", {"q_scale": np.ones(2, np.float32)}),
        ("k_new has type", dict.fromkeys(("k_new", "v_new"), np.zeros((1, 2, 64), np.uint8))),
    ],
)
def test_a_wrong_argument(engine, named, changes):
    with pytest.raises(xqajit.InputError, match=named):
        decode(sample(DECODE, [5]), engine, **changes)
