"""Replaces the core of each of vLLM's recurrent layers. Weights, sharding and the prefix cache's copies stay vLLM's.

It changes the loaded layers, since subclasses would have to import every such model in every vLLM process.
"""

from collections import Counter
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first

from xqajit.errors import SpecError
from xqajit.integrations.serving.calls import Arguments, process_engine
from xqajit.integrations.vllm.recurrent_backend import XqajitRecurrentBackend
from xqajit.integrations.vllm.recurrent_calls import RecurrentCalls
from xqajit.integrations.vllm.support import class_path, logger
from xqajit.models.recurrence import Recurrence

_KERNEL_CHOICES = (
    "gdn_prefill_backend",
    "kda_prefill_backend",
    "kda_decode_backend",
    "kda_spec_decode_backend",
    "decode_backend",  # Kimi K3's own decode loop
)


class Core:
    """Stands in for one method of a layer. A subclass reads the sizes and parameters of one of vLLM's classes."""

    method: ClassVar[str]
    breaks_graph: ClassVar[bool] = False  # vLLM calls the method directly, and not through a custom op

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def recurrence(self) -> Recurrence:
        raise NotImplementedError

    def gates(self) -> Arguments:
        raise NotImplementedError

    def forward(self, *tensors: Any, **named: Any) -> None:
        raise NotImplementedError

    def convolution(self) -> tuple[Tensor, Tensor | None]:
        conv = self.layer.conv1d
        return conv.weight.data[:, 0], None if conv.bias is None else conv.bias.data

    def install(self) -> None:
        layer, (weight, bias) = self.layer, self.convolution()
        self._calls = RecurrentCalls(
            engine=process_engine(),
            recurrence=self.recurrence(),
            conv_weight=weight,
            conv_bias=bias,
            gates=self.gates(),
            channels_first=is_conv_state_dim_first(),
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
        )
        setattr(layer, self.method, eager_break_during_capture(self.forward) if self.breaks_graph else self.forward)
        layer.get_attn_backend = lambda: XqajitRecurrentBackend
        # With vLLM's own answers, its prefix cache would expect states from the middle of a prefill.
        layer.get_kv_cache_spec = partial(MambaBase.get_kv_cache_spec, layer)
        layer.get_prefill_checkpoint_alignment = lambda: None

    def run(self, *tensors: Tensor) -> None:
        """The last tensor is the output."""
        steps, layer = get_forward_context().attn_metadata, self.layer
        if isinstance(steps, dict) and (step := steps.get(layer.prefix)):
            self._calls(layer.kv_cache, step, *tensors)
        else:  # vLLM is measuring its memory
            tensors[-1].zero_()


class DeltaNet(Core):
    method = "_forward_core"

    def recurrence(self) -> Recurrence:
        layer = self.layer
        sizes = layer.num_v_heads, layer.num_k_heads, layer.head_k_dim, layer.head_v_dim, layer.conv_kernel_size
        return Recurrence("gated_delta_rule", *sizes).shard(layer.tp_size)

    def gates(self) -> Arguments:
        return {"a_log": self.layer.A_log.data, "dt_bias": self.layer.dt_bias.data, "normalize": True}

    def forward(self, mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor) -> None:
        self.run(mixed_qkv, a, b, core_attn_out)


class Qwen(DeltaNet):
    def install(self) -> None:
        super().install()
        self.layer.enable_fused_gdn_spec_decode = False  # that path goes around the method


class Olmo(DeltaNet):
    def gates(self) -> Arguments:
        return super().gates() | {"beta_scale": 2.0 if self.layer.allow_neg_eigval else 1.0}


class Kda(Core):
    method = "_forward"

    def recurrence(self) -> Recurrence:
        heads, size = self.layer.local_num_heads, self.layer.head_dim
        return Recurrence("gated_delta_rule", heads, heads, size, size, self.layer.conv_size, by_channel=True)

    def raw_gates(self, lower_bound: float | None) -> Arguments:
        a_log, dt_bias = self.layer.A_log.data.view(-1), self.layer.dt_bias.data.view(-1, self.layer.head_dim)
        return {"a_log": a_log, "dt_bias": dt_bias, "lower_bound": lower_bound, "normalize": True}


class Kimi(Kda):
    breaks_graph = True

    def gates(self) -> Arguments:
        return self.raw_gates(self.layer.gate_lower_bound)

    def forward(self, mixed_qkv: Tensor, g1: Tensor, g2: Tensor, beta: Tensor, core_attn_out: Tensor) -> None:
        self.run(mixed_qkv, g1, beta, core_attn_out)
        core_attn_out.copy_(self.layer.o_norm(core_attn_out, g2))


class KdaWithThreeConvolutions(Kda):
    def convolution(self) -> tuple[Tensor, None]:
        """The three weights become views of one, so that weights which are loaded later reach it too."""
        weights = [conv.weight for conv in (self.layer.q_conv1d, self.layer.k_conv1d, self.layer.v_conv1d)]
        joined = torch.cat([weight.data for weight in weights])
        for weight, part in zip(weights, joined.chunk(3), strict=True):
            weight.data = part
        return joined[:, 0], None


class Glm(KdaWithThreeConvolutions):
    breaks_graph = True

    def gates(self) -> Arguments:
        return self.raw_gates(self.layer.kda_lower_bound)

    def forward(self, qkv_proj_states: Tensor, g1: Tensor, beta: Tensor, core_attn_out: Tensor) -> None:
        self.run(qkv_proj_states, g1, beta, core_attn_out)


class Bailing(KdaWithThreeConvolutions):
    def gates(self) -> Arguments:
        return {"normalize": True}  # the layer has already computed g and beta

    def forward(
        self,
        q_proj_states: Tensor,
        k_proj_states: Tensor,
        v_proj_states: Tensor,
        g1: Tensor,
        beta: Tensor,
        core_attn_out: Tensor,
    ) -> None:
        self.run(torch.cat([q_proj_states, k_proj_states, v_proj_states], 1), g1, beta, core_attn_out)


class Mamba2(Core):
    method = "conv_ssm_forward"

    def recurrence(self) -> Recurrence:
        layer = self.layer
        sizes = layer.num_heads, layer.n_groups, layer.ssm_state_size, layer.head_dim, layer.conv_kernel_size
        return Recurrence("mamba2", *sizes).shard(layer.tp_size)

    def gates(self) -> Arguments:
        return {"a": self.layer.A.data, "d": self.layer.D.data, "dt_bias": self.layer.dt_bias.data}

    def forward(self, projected_states: Tensor, output: Tensor) -> None:
        self.run(projected_states, projected_states, output)


_LAYERS = "vllm.model_executor.layers.mamba"
_CORES = {
    f"{_LAYERS}.gdn.qwen_gdn_linear_attn.QwenGatedDeltaNetAttention": Qwen,
    f"{_LAYERS}.gdn.olmo_gdn_linear_attn.OlmoHybridGatedDeltaNetAttention": Olmo,
    f"{_LAYERS}.gdn.kimi_gdn_linear_attn.KimiGatedDeltaNetAttention": Kimi,
    "vllm.models.kimi_k3.nvidia.kda.KimiK3DeltaAttention": Kimi,
    "vllm.models.glm5next.common.kda.Glm5NextLinearAttention": Glm,
    "vllm.model_executor.models.bailing_moe_v3.BailingMoeV3KimiDeltaAttention": Bailing,
    f"{_LAYERS}.mamba_mixer2.MambaMixer2": Mamba2,
}


def take_over(config: VllmConfig, layers: list[Any]) -> None:
    """Serves those of vLLM's stateful `layers` that it can, loads their kernels, and logs who runs each kind."""
    served, outcomes = [], Counter[tuple[str, str | None]]()
    for layer in layers:
        kind = _CORES.get(class_path(layer))
        obstacle = _obstacle(config, kind(layer)) if kind else "xqajit has no kernel for them"
        outcomes[type(layer).__name__, obstacle] += 1
        if kind and not obstacle:
            served.append(kind(layer))
    if served and envs.VLLM_BATCH_INVARIANT:
        _keep_states_exact(config, [core.layer for core in served])
    dtype = config.model_config.dtype
    process_engine().preload(dict.fromkeys(spec for core in served for spec in core.recurrence().specs(dtype)))
    for core in served:
        core.install()
    for (name, obstacle), count in outcomes.items():
        if obstacle:
            logger.warning("%d %s layers stay on vLLM's kernels, since %s.", count, name, obstacle)
        else:
            logger.info("%d %s layers run on xqajit's kernels.", count, name)


def _obstacle(config: VllmConfig, core: Core) -> str | None:
    choices = config.additional_config if isinstance(config.additional_config, dict) else {}
    if config.cache_config.use_replayssm or config.cache_config.use_kda_recoverssm:
        return "--use-replayssm keeps other states"
    if config.mamba_config.enable_stochastic_rounding:
        return "xqajit does not round states stochastically"
    if config.offload_config.prefetch.offload_group_size or any(
        weight.device.type != config.device_config.device_type for weight in core.layer.parameters(recurse=False)
    ):
        return "their weights move between devices"
    if chosen := [name for name in _KERNEL_CHOICES if choices.get(name, "auto") != "auto"]:
        return f"{chosen[0]}={choices[chosen[0]]} asks for them"
    if isinstance(core, Mamba2) and config.mamba_config.backend.name == "FLASHINFER":
        return "--mamba-backend flashinfer asks for them"
    if not isinstance(core, Kda) and core.layer.activation not in ("silu", "swish"):
        return f"their activation is {core.layer.activation}, and not SiLU"
    if len([*core.recurrence().specs(config.model_config.dtype)]) < 2:
        return "xqajit takes head and state sizes that are multiples of 16 up to 256, and convolutions of 2 to 4 tokens"
    return None


def _keep_states_exact(config: VllmConfig, layers: list[Any]) -> None:
    """The batch decides where a prompt is chunked, and a narrower state would be rounded at each such place."""
    cache = config.cache_config
    if cache.mamba_ssm_cache_dtype == cache.mamba_cache_dtype == "auto":
        cache.mamba_ssm_cache_dtype = "float32"
    for inputs, state in {layer.get_state_dtype() for layer in layers}:
        if state != torch.float32 or inputs not in (torch.float32, config.model_config.dtype):
            raise SpecError(
                f"VLLM_BATCH_INVARIANT=1 needs recurrent states that round nothing, not {inputs} and {state}; "
                "set --mamba-cache-dtype and --mamba-ssm-cache-dtype to float32"
            )
