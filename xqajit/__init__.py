"""A kernel factory for LLM inference: spec → CUDA template → NVRTC → cached cubin → launch."""

from importlib import import_module
from typing import Any

from xqajit import integrations as integrations  # its adapters load on first use

_HOMES = {
    "emulator": "Emulator",
    "errors": "CacheMiss CompileError DeviceError Error InputError KernelFault SpecError",
    "jit.artifact": "Artifact",
    "jit.dispatch": "Kernel",
    "jit.engine": "Engine",
    "jit.spec": "Spec",
    "models": "read_model",
    "ops.append": "AppendSpec append_kv AppendMlaSpec append_mla",
    "ops.concat_mla": "ConcatMlaSpec concat_mla_k",
    "ops.decode": "DecodeSpec decode_attention pack_mask",
    "ops.merge": "MergeSpec merge_states",
    "ops.mla": "MlaSpec mla_decode",
    "ops.rope": "Rope RopeSpec apply_rope rope_qkv",
    "ops.rwkv": "RwkvSpec wkv6 gated_linear_attention",
    "ops.rwkv_mix": "ChannelMixWeights TimeMixWeights rwkv6_channel_mix rwkv6_time_mix",
    "ops.sdpa": "SdpaSpec sdpa",
    "selection": "read_manifest",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"xqajit.{module}"), name)
    raise AttributeError(f"module 'xqajit' has no attribute {name!r}")
