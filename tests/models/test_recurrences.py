"""`layer.recurrence` against the layers that transformers builds."""

import copy

import pytest
import torch

import xqajit
from tests.marks import quick_only
from tests.models.settings import NEEDS
from tests.models.tiny import random_model, tiny_config
from xqajit.models import Recurrence
from xqajit.models.families import FAMILIES

SIZES = {"linear_key_head_dim": 16, "linear_value_head_dim": 32, "linear_num_value_heads": 4}
CHANGES = {"mamba2": {"num_heads": 8, "n_groups": 2, "state_size": 16}, "qwen3_5_text": SIZES, "olmo_hybrid": SIZES}
RECURRENT = [name for name, family in FAMILIES.items() if family.recurrence]


def attribute(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


@pytest.mark.parametrize("family", quick_only(["mamba2", "qwen3_5_text"], RECURRENT))
def test_a_recurrence_has_the_sizes_of_transformers_layer(family):
    config = tiny_config(family, **copy.deepcopy(NEEDS.get(family, {}) | CHANGES.get(family, {})))
    described = {index: x.recurrence for index, x in enumerate(xqajit.read_model(config).layers) if x.recurrence}
    mixers = {
        x.layer_idx: x for x in random_model(config).modules() if isinstance(getattr(x, "conv1d", 0), torch.nn.Conv1d)
    }
    assert described and described.keys() == mixers.keys()
    for index, ours in described.items():
        theirs = mixers[index]
        channels = 2 * ours.num_key_heads * ours.key_size + ours.num_heads * ours.value_size
        assert theirs.conv1d.weight.shape == (channels, 1, ours.conv_width)
        assert ours.num_heads == attribute(theirs, "num_v_heads", "num_heads")
        assert ours.key_size == attribute(theirs, "head_k_dim", "ssm_state_size", "head_dim")
        assert (ours.op == "mamba2", ours.by_channel) == (hasattr(theirs, "D"), hasattr(theirs, "forget_gate"))


def test_a_hybrids_kernels_and_ranks():
    model = xqajit.read_model({"model_type": "kimi_linear"})
    assert model.layers[0].shard(4).recurrence == Recurrence("gated_delta_rule", 8, 8, 128, 128, 4, by_channel=True)
    wanted = {xqajit.GatedDeltaRuleSpec(128, by_channel=True), xqajit.CausalConv1dSpec()}
    assert wanted <= set(model.specs(dtype="fp8", kv_dtype="fp8"))
    with pytest.raises(xqajit.SpecError, match="tp=3 cannot split 32 recurrent heads"):
        model.layers[0].shard(3)


def test_a_model_without_attention():
    model = xqajit.read_model({"model_type": "mamba2"})
    assert model.specs(dtype="fp16") == [xqajit.Mamba2Spec(64, 128, "fp16"), xqajit.CausalConv1dSpec(4, "fp16")]
    with pytest.raises(xqajit.SpecError, match="kv_dtype='fp8' has no meaning"):
        model.specs(kv_dtype="fp8")


def test_a_size_without_a_kernel_leaves_the_other_kernels():
    ops = {spec.op for spec in xqajit.read_model({"model_type": "qwen3_5_text", "linear_key_head_dim": 24}).specs()}
    assert {"decode", "causal_conv1d"} <= ops and "gated_delta_rule" not in ops
