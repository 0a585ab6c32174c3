"""The CUDA platform's own validation of the backends."""

from types import SimpleNamespace

import pytest
import torch
from vllm.config import CacheConfig
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.selector import AttentionSelectorConfig
from vllm.v1.worker.utils import select_common_block_size

from tests.vllm.on_cpu import H100
from xqajit.integrations.vllm.blocks import fitted_backend

BOTH, SPARSE = ["XQAJIT", "XQAJIT_MLA"], "XQAJIT_MLA_SPARSE"


def select(name, **needs):
    layer = {"head_size": 576, "use_mla": True, "use_sparse": name == SPARSE} if "MLA" in name else {"head_size": 128}
    config = {"dtype": torch.bfloat16, "kv_cache_dtype": "auto", "block_size": None} | layer | needs
    return H100.get_attn_backend_cls(AttentionBackendEnum[name], AttentionSelectorConfig(**config))


SERVED = {"kv_cache_dtype": "fp8", "block_size": 528, "use_non_causal": True, "use_batch_invariant": True}
SERVED |= {"use_kv_connector": True, "use_adaptive_verification": True}


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        *((name, SERVED) for name in BOTH),
        *((name, {"use_dcp": True}) for name in BOTH),
        ("XQAJIT", {"kv_cache_dtype": "nvfp4"}),
        ("XQAJIT", {"has_sink": True, "has_sliding_window": True, "use_per_head_quant_scales": True}),
        ("XQAJIT", {"head_size": 512, "kv_cache_dtype": "fp8_e5m2", "attn_type": "encoder_decoder"}),
        ("XQAJIT", {"head_size": 72, "kv_cache_dtype": "bfloat16", "attn_type": "encoder_only"}),
    ],
)
def test_what_is_served(name, needs):
    assert select(name, **needs) == AttentionBackendEnum[name].get_path()


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        ({"head_size": 100}, "head_size not"),
        ({"head_size": 640}, "head_size not"),
        ({"dtype": torch.float32}, "dtype not"),
        ({"kv_cache_dtype": "nvfp4_4over6"}, "kv_cache_dtype not"),
        ({"kv_cache_dtype": "fp8_ds_mla"}, "kv_cache_dtype not"),
        ({"kv_cache_dtype": "float16"}, "must have the model's type"),
        ({"block_size": 24}, "block_size not"),
        ({"use_sparse": True}, "sparse not"),
        ({"use_rswa": True}, "R-SWA not"),
        ({"use_pcp": True}, "PCP not"),
    ],
)
def test_what_is_refused(name, needs, reason):
    with pytest.raises(ValueError, match=reason):
        select(name, **needs)


def test_image_spans_are_refused_for_mla_and_under_batch_invariance(monkeypatch):
    assert select("XQAJIT", use_mm_prefix=True)
    with pytest.raises(ValueError, match="multimodal"):
        select("XQAJIT_MLA", use_mm_prefix=True)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match="multimodal"):
        select("XQAJIT", use_mm_prefix=True, head_size=64)


@pytest.mark.parametrize("name", BOTH)
def test_context_parallelism_is_refused_under_batch_invariance(name, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match="DCP not"):
        select(name, use_dcp=True)


@pytest.mark.parametrize("name", BOTH)
def test_turing_is_refused(name, monkeypatch):
    monkeypatch.setattr(H100, "get_device_capability", lambda: DeviceCapability(7, 5))
    with pytest.raises(ValueError, match="compute capability"):
        select(name)


@pytest.mark.parametrize(("given", "used"), [(16, 16), (1056, 1056), (16384, 8192)])
def test_only_a_block_beyond_the_largest_page_is_split(given, used):
    assert select_common_block_size(given, [AttentionBackendEnum["XQAJIT"].get_class()]) == used


@pytest.mark.parametrize(
    ("layout", "padded", "page"),
    [("LBNHC", None, 64), ("LBHNC", None, 64), ("BLHNC", None, 576), ("LBNHC", 1 << 20, 576)],
)
def test_a_hybrids_block_is_split_wherever_vllm_can_split_it(layout, padded, page):
    cache, spec = CacheConfig(), SimpleNamespace(page_size_padded=padded)
    config = SimpleNamespace(cache_config=cache, model_config=SimpleNamespace(is_hybrid=True))
    backend = fitted_backend(config, AttentionBackendEnum["XQAJIT"].get_class(), "auto")
    assert backend.get_preferred_block_size(16) == 64
    cache.kv_cache_layout = layout
    assert select_common_block_size(576, [backend], [spec]) == page


@pytest.mark.parametrize("needs", [{"kv_cache_dtype": "fp8_ds_mla"}, {"head_size": 512, "use_batch_invariant": True}])
@pytest.mark.parametrize("capability", [(9, 0), (10, 0)])
def test_what_the_sparse_backend_serves(monkeypatch, needs, capability):
    monkeypatch.setattr(H100, "get_device_capability", lambda: DeviceCapability(*capability))
    assert select(SPARSE, **needs) == AttentionBackendEnum[SPARSE].get_path()


@pytest.mark.parametrize(
    ("needs", "capability", "reason"),
    [
        ({"use_sparse": False}, (9, 0), "sparse"),
        ({"kv_cache_dtype": "nvfp4_ds_mla"}, (9, 0), "kv_cache_dtype not"),
        ({"use_non_causal": True}, (9, 0), "causal"),
        ({"use_dcp": True}, (9, 0), "DCP not"),
        ({"use_pcp": True}, (9, 0), "PCP not"),
        ({}, (8, 0), "compute capability"),
    ],
)
def test_what_the_sparse_backend_refuses(monkeypatch, needs, capability, reason):
    monkeypatch.setattr(H100, "get_device_capability", lambda: DeviceCapability(*capability))
    with pytest.raises(ValueError, match=reason):
        select(SPARSE, **needs)
