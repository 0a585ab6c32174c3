"""Rope's numbers against transformers' own."""

import pickle

import numpy as np
import pytest

from xqajit import Rope, SpecError

ORIGINAL = {"original_max_position_embeddings": 4096}
LLAMA = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
YARN = {"rope_type": "yarn", "factor": 40.0, **ORIGINAL}
LONG = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 32).tolist(),
    "long_factor": np.linspace(1, 60, 32).tolist(),
    **ORIGINAL,
}


@pytest.mark.parametrize("max_len", [100, 4096, 4097, 16384, 50_000])
@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear", "factor": 8.0},
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "proportional", "partial_rotary_factor": 0.25},
        LLAMA,
        LLAMA | {"high_freq_factor": 1.0},
        YARN,
        YARN | {"factor": None},
        YARN | {"factor": 0.5},
        YARN | {"truncate": False, "beta_fast": 16.0, "beta_slow": 2.0},
        YARN | {"beta_fast": 1.0, "beta_slow": 1.0, "truncate": False},
        YARN | {"mscale": 0.7, "mscale_all_dim": 1.3},
        YARN | {"mscale": 0.7, "mscale_all_dim": 0},
        YARN | {"attention_factor": 0.9},
        LONG,
        LONG | {"factor": 32.0},
        LONG | {"factor": 32.0, "attention_factor": 1.5},
    ],
)
def test_scaling_agrees_with_transformers(scaling, max_len):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = LlamaConfig(head_dim=64, max_position_embeddings=16384)
    config.rope_parameters = scaling | {"rope_theta": 5e4}
    inv_freq, attention_factor = ROPE_INIT_FUNCTIONS[scaling["rope_type"]](config, seq_len=max_len)
    rope = Rope(64, 5e4, scaling=config.rope_parameters | {"max_position_embeddings": 16384}, max_len=max_len)
    np.testing.assert_allclose(rope.inv_freq, inv_freq, rtol=1e-5)
    assert rope.attention_factor == pytest.approx(attention_factor)


def test_longrope_without_a_factor_takes_the_ratio_of_the_lengths():
    assert Rope(64, scaling=LONG, max_len=4096 * 32) == Rope(64, scaling=LONG | {"factor": 32}, max_len=4097)
    assert Rope(64, scaling=LONG, max_len=4096).attention_factor == 1


def test_other_spellings_mean_the_same():
    assert Rope(64, scaling={"type": "linear", "factor": 2}) == Rope(64, scaling={"rope_type": "linear", "factor": 2.0})
    assert Rope(64, scaling=LLAMA | {"rope_type": "llama4"}) == Rope(64, scaling=LLAMA)
    assert Rope(np.int64(64), 10_000, scaling={}) == Rope(64)


def test_a_rope_is_a_value():
    scaling = dict(YARN)
    rope = Rope(64, scaling=scaling)
    scaling["factor"] = 2.0
    others = (
        Rope(64, scaling=scaling),
        Rope(64),
        Rope(64, style="gptj"),
        Rope(64, scaling=YARN | {"attention_factor": 2}),
    )
    assert len({rope, pickle.loads(pickle.dumps(rope)), Rope(64, scaling=YARN), *others}) == 5
    assert rope.scaling == YARN and not rope.inv_freq.flags.writeable


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rotary_dim": 7}, "rotary_dim=7"),
        ({"rotary_dim": 64.0}, "rotary_dim=64.0"),
        ({"theta": float("nan")}, "theta=nan"),
        ({"rotary_dim": 10**13}, "rotary_dim=1000"),
        ({"theta": 10**400}, "theta=1000"),
        ({"scaling": YARN | {"truncate": "false"}}, "truncate"),
        ({"scaling": LONG | {"long_factor": [[1.0]] + [1.0] * 31}, "max_len": 1}, "long_factor"),
        ({"style": "llama"}, "style='llama'"),
        ({"max_len": 0}, "max_len=0"),
        ({"scaling": "yarn"}, "scaling='yarn'"),
        ({"scaling": {"rope_type": "mystery"}}, "mystery"),
        ({"scaling": {"rope_type": "linear"}}, "needs 'factor'"),
        ({"scaling": {"rope_type": "linear", "factor": "2"}}, "'factor'"),
        ({"scaling": {"factor": 2.0}}, "'factor', which rope_type='default' does not take"),
        ({"scaling": YARN | {"beta_fsat": 16}}, "beta_fsat"),
        ({"scaling": {"rope_theta": 5e5}}, "pass theta=500000"),
        ({"scaling": LLAMA | {"high_freq_factor": 0.5}}, "high_freq_factor"),
        ({"scaling": LONG}, "max_len"),
        ({"scaling": LONG | {"long_factor": [1.0]}, "max_len": 1}, "long_factor"),
    ],
)
def test_a_wrong_rope_is_refused(options, cause):
    with pytest.raises(SpecError, match=cause):
        Rope(**{"rotary_dim": 64} | options)
