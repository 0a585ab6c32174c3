"""MLA's prefill: ordinary heads that vLLM has expanded from the latents, packed by request."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backends.mla.prefill.base import MLADimensions, MLAPrefillBackend

from xqajit.errors import InputError
from xqajit.integrations.serving.calls import LayerCall, process_engine
from xqajit.integrations.serving.kernels import ANY_COUNT, Kernels
from xqajit.integrations.vllm.backend import XqajitBackend
from xqajit.ops.decode import decode_attention


class XqajitMlaPrefill(MLAPrefillBackend):
    @staticmethod
    def get_name() -> str:
        return "XQAJIT"

    @classmethod
    def supports_compute_capability(cls, device_capability: DeviceCapability | None) -> bool:
        return device_capability is not None and XqajitBackend.supports_compute_capability(device_capability)

    @classmethod
    def supports_mla_dimensions(cls, mla_dimensions: MLADimensions) -> bool:
        size, v_size = mla_dimensions.qk_nope_head_dim + mla_dimensions.qk_rope_head_dim, mla_dimensions.v_head_dim
        return XqajitBackend.supports_head_size(size) and XqajitBackend.supports_head_size(v_size)

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        kernels = Kernels(self.vllm_config.model_config.dtype, envs.VLLM_BATCH_INVARIANT)
        heads, size = self.num_heads, self.qk_nope_head_dim + self.qk_rope_head_dim
        process_engine().preload(kernels.packed(heads, heads, size, self.v_head_dim))
        options = {"seq_lens": None, "scale": float(self.scale), "batch_invariant": kernels.batch_invariant}
        options["max_q_len"] = ANY_COUNT
        self._new_tokens = LayerCall(process_engine(), decode_attention, lambda: options)
        self._context = LayerCall(process_engine(), decode_attention, lambda: options | {"causal": False})

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if output_scale is not None:
            raise InputError("output_scale was given, but XQAJIT does not declare fused output quantization")
        offsets, lse = self._prefill_metadata.query_start_loc, _new_lse(q) if return_softmax_lse else None
        out = self._new_tokens(_named(q, k, v, lse, out=out, q_offsets=offsets, kv_offsets=offsets))
        return out if lse is None else (out, lse)

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        offsets, lse = {"q_offsets": chunk.query_start_loc, "kv_offsets": chunk.cu_seq_lens}, _new_lse(q)
        return self._context(_named(q, k, v, lse, out=out, **offsets)), lse


def _named(q: Tensor, k: Tensor, v: Tensor, lse: Tensor | None, **others: Tensor | None) -> dict[str, Tensor]:
    tensors = {"q": q, "k_cache": k, "v_cache": v, "lse": None if lse is None else lse.T, **others}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _new_lse(q: Tensor) -> Tensor:
    """vLLM's merge reads it as a dense `[heads, tokens]`."""
    return q.new_empty((q.shape[1], q.shape[0]), dtype=torch.float32)
