"""Each of vLLM's recurrent layers decodes from random states on its own Triton kernels, and then on ours."""

import runpy
import sys
from importlib import import_module
from inspect import signature
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.distributed import cleanup_dist_env_and_memory, init_distributed_environment, initialize_model_parallel
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.abstract import get_mamba_prefill_checkpoint_alignment
from vllm.model_executor.layers.mamba.ops import causal_conv1d
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backends.registry import AttentionBackendEnum

import xqajit
from tests.models.tiny import tiny_config
from tests.vllm.test_layers import batch_of
from xqajit.integrations.vllm import recurrent_layers
from xqajit.integrations.vllm.recurrent_backend import XqajitRecurrentBackend

NAME = "layers.0.mixer"
COMMON = {"hidden_size": 64, "hidden_act": "silu", "rms_norm_eps": 1e-6}
DELTA = {"num_key_heads": 2, "num_value_heads": 4, "key_head_dim": 32, "value_head_dim": 16, "conv_kernel_dim": 4}
DELTA = {f"linear_{name}": size for name, size in DELTA.items()}
KDA = {"head_dim": 32, "num_heads": 2, "short_conv_kernel_size": 4, "gate_lower_bound": -3.0}
SIZES = {
    "QwenGatedDeltaNetAttention": DELTA,
    "OlmoHybridGatedDeltaNetAttention": DELTA | {"linear_allow_neg_eigval": True},
    "KimiGatedDeltaNetAttention": {"linear_attn_config": KDA | {"gate_lower_bound": None}},
    "KimiK3DeltaAttention": {"linear_attn_config": KDA | {"use_full_rank_gate": True}},
    "Glm5NextLinearAttention": DELTA | {"linear_head_dim": 32, "linear_num_heads": 2, "linear_lower_bound": -3.0},
    "BailingMoeV3KimiDeltaAttention": KDA | {"num_attention_heads": 2, "no_kda_lora": True},
}
MODULES = {path.rpartition(".")[2]: path.rpartition(".")[0] for path in recurrent_layers._CORES}


@pytest.fixture
def config(tmp_path):
    tiny_config("llama", architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    options = {"dtype": "float16", "skip_tokenizer_init": True, "enforce_eager": True, "max_num_seqs": 4}
    options |= {"compilation_config": {"custom_ops": ["none"]}, "enable_prefix_caching": False}
    config = EngineArgs(str(tmp_path), attention_backend="XQAJIT", **options).create_engine_config()
    config.cache_config.mamba_block_size = 64
    with set_current_vllm_config(config), set_default_torch_dtype(torch.float16), torch.no_grad():
        init_distributed_environment(1, 0, f"file://{tmp_path}/store", 0, "gloo")
        initialize_model_parallel(backend="gloo")
        yield config
    cleanup_dist_env_and_memory()


def random_layer(config, kind, **changes):
    torch.manual_seed(0)
    sizes, build = SimpleNamespace(**COMMON | SIZES[kind] | changes), getattr(import_module(MODULES[kind]), kind)
    if kind.startswith("Bailing"):
        layer = build(sizes, prefix=NAME, model_config=config.model_config, cache_config=config.cache_config)
    else:
        layer = build(sizes, config, NAME)
    for name, weight in layer.named_parameters():
        weight.data.normal_(std=0.5 if "conv" in name or weight.ndim == 1 else weight.shape[-1] ** -0.5)
    for module in layer.modules():
        module.cpu_linear = torch.nn.functional.linear
    return layer


def random_states(layer):
    kinds = zip(layer.get_state_shape(), layer.get_state_dtype(), strict=True)
    return tuple(torch.randn(5, *shape).to(dtype) for shape, dtype in kinds)


def in_a_step(config, layer, batch):
    kind = layer.get_attn_backend().get_builder_cls()
    builder = kind(layer.get_kv_cache_spec(config), [NAME], config, torch.device("cpu"))
    return set_forward_context({NAME: builder.build(0, batch)}, config)


def decoded(config, layer, states):
    """Returns the layer's output, and its new states."""
    layer.kv_cache = tuple(state.clone() for state in states)
    x = torch.randn(3, 64, generator=torch.Generator().manual_seed(1))
    batch = batch_of([1, 1, 1], [9, 2, 5], blocks_each=1, is_prefilling=torch.zeros(3, dtype=torch.bool))
    wanted = signature(layer.forward).parameters
    extras = {name: x for name, x in {"positions": None, "output": torch.zeros(3, 64)}.items() if name in wanted}
    with in_a_step(config, layer, batch):
        out = layer(x, **extras)
    return extras.get("output", out), *layer.kv_cache


@pytest.mark.parametrize(("kind", "layout"), [*((kind, "SD") for kind in SIZES), ("QwenGatedDeltaNetAttention", "DS")])
def test_a_decode_gives_vllms_own_output_and_states(config, monkeypatch, kind, layout):
    monkeypatch.setattr(mamba_utils, "get_conv_state_layout", lambda: layout)
    layer = random_layer(config, kind)
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(CpuPlatform, "is_cpu", lambda platform: False)
        update = runpy.run_path(causal_conv1d.__file__)["causal_conv1d_update"]
    monkeypatch.setattr(sys.modules[MODULES[kind]], "causal_conv1d_update", update)
    states = random_states(layer)
    expected = decoded(config, layer, states)
    recurrent_layers.take_over(config, [layer])
    assert layer.get_attn_backend() is XqajitRecurrentBackend
    torch.testing.assert_close(decoded(config, layer, states), expected, atol=0.02, rtol=0.01)


def test_a_layer_does_not_promise_states_from_the_middle_of_a_prefill(config):
    """vLLM's layer does so on an H100 with prefix caching."""
    layer = random_layer(config, "QwenGatedDeltaNetAttention")
    layer._checkpoint_alignment = 64
    assert layer.get_kv_cache_spec(config).num_prefill_checkpoint_blocks == 1
    recurrent_layers.take_over(config, [layer])
    assert layer.get_kv_cache_spec(config).num_prefill_checkpoint_blocks == 0
    assert get_mamba_prefill_checkpoint_alignment(config) is None


@pytest.mark.parametrize(
    ("sizes", "setting", "reason"),
    [
        ({"linear_key_head_dim": 24}, None, "multiples of 16"),
        ({"linear_conv_kernel_dim": 5}, None, "2 to 4 tokens"),
        ({"hidden_act": "relu"}, None, "activation is relu"),
        (
            {},
            lambda config: config.additional_config.update(gdn_prefill_backend="triton"),
            "gdn_prefill_backend=triton",
        ),
        ({}, lambda config: config.additional_config.update(decode_backend="latency_specialized"), "decode_backend="),
        ({}, lambda config: setattr(config.mamba_config, "enable_stochastic_rounding", True), "stochastically"),
        ({}, lambda config: setattr(config.cache_config, "use_replayssm", True), "--use-replayssm"),
        ({}, lambda config: setattr(config.offload_config.prefetch, "offload_group_size", 4), "weights move"),
    ],
)
def test_what_cannot_be_served_stays_vllms_and_the_log_says_why(config, log, sizes, setting, reason):
    layer = random_layer(config, "QwenGatedDeltaNetAttention", **sizes)
    if setting:
        setting(config)
    recurrent_layers.take_over(config, [layer, torch.nn.Identity()])
    assert layer.get_attn_backend().get_name() == "GDN_ATTN" and "_forward_core" not in vars(layer)
    assert reason in log.text and "1 Identity layers stay on vLLM's kernels" in log.text


def test_another_backend_changes_nothing(config):
    layer = random_layer(config, "QwenGatedDeltaNetAttention")
    for backend, name in ("TRITON_ATTN", "GDN_ATTN"), (None, "GDN_ATTN"), ("XQAJIT", "XQAJIT_RECURRENT"):
        config.attention_config.backend = backend and AttentionBackendEnum[backend]
        CpuPlatform.update_block_size_for_backend(config)
        assert layer.get_attn_backend().get_name() == name


def test_a_drafter_alone_gets_its_cache_layout_and_leaves_the_model_to_vllm(config, log):
    layer = random_layer(config, "QwenGatedDeltaNetAttention")
    config.cache_config.cache_dtype = "nvfp4"
    drafter = Attention(2, 64, 1.0, cache_config=config.cache_config, prefix="drafter")
    config.attention_config.backend = None
    config.speculative_config = SimpleNamespace(attention_backend=AttentionBackendEnum["XQAJIT"])
    CpuPlatform.update_block_size_for_backend(config)
    assert {layout.name for layout in drafter.get_attn_backend().supported_kv_cache_layouts()} == {"LBHNC", "BLHNC"}
    assert layer.get_attn_backend().get_name() == "GDN_ATTN" and "does not serve" not in log.text


def test_a_tokens_bits_do_not_depend_on_where_the_batch_cuts_its_prompt(config, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    layer, inputs = random_layer(config, "QwenGatedDeltaNetAttention"), torch.randn(40, 200).split([192, 4, 4], 1)
    recurrent_layers.take_over(config, [layer])
    layer.kv_cache = random_states(layer)

    def in_chunks(*ends):
        out = torch.empty(40, 4, 16)
        for start, end in pairwise([0, *ends]):
            with in_a_step(config, layer, batch_of([end - start], [end])):
                layer._forward_core(*(x[start:end] for x in inputs), out[start:end])
        return out

    assert torch.equal(in_chunks(40), in_chunks(1, 19, 20, 40))


def test_batch_invariance_refuses_a_narrow_state(config, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    config.cache_config.mamba_ssm_cache_dtype = "float16"
    with pytest.raises(xqajit.SpecError, match="--mamba-ssm-cache-dtype"):
        recurrent_layers.take_over(config, [random_layer(config, "QwenGatedDeltaNetAttention")])
