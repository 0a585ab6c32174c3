import numpy as np
import pytest

import xqajit
from tests.recurrent.running import CONVOLUTION, KDA, MAMBA, case_of
from xqajit import InputError, SpecError
from xqajit.jit.op import op_of
from xqajit.ops.recurrent.cases import Step


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("spec", "wrong", "cause"),
    [
        (KDA, {"k": zeros(2, 3, 1, 32)}, "k has type float32"),
        (KDA, {name: zeros(2, 3, 3, 32, dtype="float16") for name in "qk"}, "q has 3 heads, which must divide v's 2"),
        (KDA, {"g": zeros(2, 3, 1)}, r"g has shape \[2, 3, 1\]; it must be \[2, 3, 2\]"),
        (KDA, {"beta": zeros(2, 3, 2, dtype="float64")}, "beta has type float64"),
        (KDA, {"state": zeros(2, 2, 16, 32)}, "state has shape"),
        (KDA, {"state": zeros(2, 2, 32, 32)[..., ::2]}, "one must be contiguous"),
        (KDA, {"dt_bias": zeros(2, 32)}, "dt_bias was given without a_log"),
        (KDA, {"lower_bound": -5.0}, "lower_bound was given without a_log"),
        (KDA, {"a_log": zeros(2), "lower_bound": 5.0}, "lower_bound=5.0 must be negative"),
        (KDA, {"a_log": zeros(2), "dt_bias": zeros(2)}, "dt_bias has shape"),
        (KDA, {"out": zeros(2, 3, 2, 16)}, "out has type float32"),
        (KDA, {"normalize": 1}, "normalize=1 must be True or False"),
        (MAMBA, {"a": zeros(3)}, "a has shape"),
        (MAMBA, {"c": zeros(2, 3, 2, 32, dtype="float16")}, "c has shape"),
        (MAMBA, {"max_q_len": 2}, "max_q_len=2 is less than the 3 tokens"),
        (MAMBA, {"seq_lens": zeros(2, dtype="int64")}, "seq_lens has type int64"),
        (MAMBA, {"accepted": zeros(3, dtype="int32")}, "accepted has shape"),
        (MAMBA, {"state_slots": zeros(2, 0, dtype="int32")}, "at least one slot"),
        (MAMBA, {"null_slot": 0.5}, "null_slot=0.5 must be an integer"),
        (MAMBA, {"batch_invariant": "yes"}, "batch_invariant='yes'"),
        (CONVOLUTION, {"weight": zeros(528, 5)}, "its width must be 2 to 4"),
        (CONVOLUTION, {"state": zeros(2, 2, 528)}, "state holds 2 inputs, and a width of 4 needs 3"),
        (CONVOLUTION, {"activation": "relu"}, "activation='relu'"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(engine, spec, wrong, cause):
    given = case_of(spec, Step("", [3, 3])).arguments | wrong
    before = given["state"].copy()
    with pytest.raises(InputError, match=cause):
        op_of(spec).function(**given, engine=engine)
    assert (given["state"] == before).all()


@pytest.mark.parametrize("spec", [KDA, MAMBA, CONVOLUTION], ids=str)
def test_out_may_be_strided_but_not_an_input(engine, spec):
    case, function = case_of(spec, Step("", [17])), op_of(spec).function
    like = case.arguments["v" if spec is KDA else "x"]
    with pytest.raises(InputError, match="out overlaps"):
        function(**case.arguments, out=like, engine=engine)
    out = np.zeros((*like.shape[:-1], 2, like.shape[-1]), like.dtype)[..., 1, :]
    assert function(**case.arguments, out=out, engine=engine) is out
    assert case.error(out, case.arguments) <= case.tolerance


@pytest.mark.parametrize(
    ("fields", "arch", "cause"),
    [
        ({"head_size": 24}, "sm_80", "head_size=24 must be a multiple of 16"),
        ({"v_size": 272}, "sm_80", "v_size=272"),
        ({"dtype": "float32", "part": "scan"}, "sm_80", "part='scan'"),
        ({"family": "wgmma"}, "sm_80", "needs sm_90a"),
        ({"chunk_tokens": 64}, "sm_120", "does not fit sm_120"),
    ],
)
def test_a_wrong_spec_is_named(emulated, fields, arch, cause):
    with pytest.raises(SpecError, match=cause):
        emulated().compile(xqajit.GatedDeltaRuleSpec(**{"head_size": 128} | fields), arch)
