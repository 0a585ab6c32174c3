"""Models as the TorchScript exporter writes them, with dynamic axes, against the models themselves."""

import onnx
import pytest
import torch
import transformers

from tests.marks import slow
from tests.onnx.graphs import op_types, results
from tests.rope.streaming import assert_close
from xqajit.integrations.onnx import fuse_sdpa, ops_for, specs

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 32, "vocab_size": 64}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


class Hidden(torch.nn.Module):
    def __init__(self, family, attention, config):
        super().__init__()
        config = transformers.AutoConfig.for_model(family, **SIZES, **config, initializer_range=0.3, use_cache=False)
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask)[0]


def example(batch, tokens):
    ids, mask = torch.randint(1, 64, (batch, tokens)), torch.ones(batch, tokens, dtype=torch.long)
    mask[1:, -2:] = 0
    return ids, mask


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "attention", "opset", "config"),
    [
        ("gemma2", "eager", 11, GROUPED | {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 8}),
        slow("llama", "sdpa", 14, GROUPED),
        slow("gpt2", "eager", 17, {}),
        slow("bert", "eager", 11, {}),
        slow("bloom", "eager", 13, {}),  # heads in the batch's axis, and two masks
        slow("deberta-v2", "eager", 17, {}),  # a computed scale, a Where, and the weights' shape in use
    ],
)
def test_a_fused_export_gives_the_models_result_at_other_shapes(engine, tmp_path, family, attention, opset, config):
    torch.manual_seed(0)
    module, path = Hidden(family, attention, config).eval(), tmp_path / "model.onnx"
    options = {"input_names": ["ids", "mask"], "dynamic_axes": {"ids": [0, 1], "mask": [0, 1]}}  # no name is shared
    torch.onnx.export(module, example(2, 6), path, dynamo=False, opset_version=opset, **options)

    fused, count = fuse_sdpa(onnx.load(path))
    onnx.checker.check_model(fused, full_check=True)
    assert count == 2 and "Softmax" not in op_types(fused)
    heads = {(spec.head_size, spec.num_q_heads, spec.num_kv_heads) for spec in specs(path)}
    assert heads == {(8, 4, config.get("num_key_value_heads", 4))}
    for ids, mask in example(1, 3), example(3, 7):
        (got,) = results(fused, ops_for(engine), {"ids": ids.numpy(), "mask": mask.numpy()})
        assert_close(got, module(ids, mask).detach().double().numpy(), 1e-4)
