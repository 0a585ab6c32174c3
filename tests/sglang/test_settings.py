"""What SGLang's own resolution of its arguments accepts and refuses."""

import sys
from types import SimpleNamespace

import pytest
from sglang.srt.arg_groups.model_override_base import attention_backends_of, resolving_view
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.server_args import ServerArgs

import xqajit
from tests.models.tiny import tiny_config
from tests.sglang.engines import HEADS, SMALL, forked
from xqajit.integrations.sglang import settings
from xqajit.integrations.sglang.layers import Layers


@pytest.fixture
def resolved(tmp_path):
    """Gives the backends of prefill and decode, and whether the resolution has imported our part of it."""

    def resolve(architecture="LlamaForCausalLM", family="llama", **options):
        def work():
            del sys.modules[settings.__name__]
            arguments = ServerArgs(model_path=str(tmp_path), **SMALL | options)
            arguments.resolve_once()
            return *attention_backends_of(resolving_view(arguments)), settings.__name__ in sys.modules

        tiny_config(family, **HEADS, architectures=[architecture]).save_pretrained(tmp_path)
        return forked(work)

    return resolve


def test_another_backend_is_left_alone(resolved):
    assert resolved(attention_backend="torch_native", page_size=48) == ("torch_native", "torch_native", False)


def test_one_phase_of_a_model_with_a_list_of_backends(resolved):
    phases = {"attention_backend": "triton", "decode_attention_backend": "xqajit"}
    assert resolved("GptOssForCausalLM", "gpt_oss", **phases) == ("triton", "xqajit", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"page_size": 48}, "page_size=48 must be a power of two"),
        ({"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 300, "page_size": 1}, "up to 256"),
        ({"architecture": "HrmTextForCausalLM"}, "only on its backend 'triton'"),
    ],
)
def test_a_setting_is_refused_before_any_weight_is_loaded(resolved, options, message):
    with pytest.raises(xqajit.SpecError, match=message):
        resolved(**options)


@pytest.mark.parametrize(
    "option",
    [
        {"kv_cache_dtype": "nvfp4"},
        {"dcp_size": 2},
        {"speculative_algorithm": "DFLASH"},
        {"enable_prefill_cp": True},
        {"speculative_draft_window_size": 64},
    ],
)
def test_a_setting_that_only_a_gpu_reaches_is_refused_by_its_flag(option):
    arguments = ServerArgs(model_path="none", **SMALL | option)
    with pytest.raises(xqajit.SpecError, match="--" + next(iter(option)).replace("_", "-")):
        settings.validate_training_free_loop(arguments, lambda arguments: None)


@pytest.mark.parametrize(
    ("pool", "options", "message"),
    [
        (MHATokenToKVPool, {"is_cross_attention": True}, "is_cross_attention=True"),
        (MLATokenToKVPool, {"sliding_window_size": 8}, "no window"),
        (DSATokenToKVPool, {}, "a DSATokenToKVPool"),
    ],
)
def test_a_layer_is_refused_at_start_up(pool, options, message):
    router = SimpleNamespace(layer=lambda number: SimpleNamespace(view=pool.__new__(pool)), plays=lambda *role: False)
    router.layer_ids = lambda: (0,)
    model = RadixAttention(4, 64, 1.0, 2, 0, **options)
    with pytest.raises(xqajit.SpecError, match=message):
        Layers(SimpleNamespace(model=model, token_to_kv_pool=SimpleNamespace(layer_router=router), device="cpu"), None)
