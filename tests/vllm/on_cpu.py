"""Importing this makes vLLM's CUDA wheel run on its CPU platform, and select backends as it does on an H100.

Attention then gets host tensors, so its kernels run on the emulator.
"""

import sys
from functools import cache
from itertools import pairwise
from types import ModuleType
from unittest import mock

import torch
import transformers

import tests.vllm.interpreter  # noqa: F401

# isort: split
from vllm import _custom_ops
from vllm.distributed.parallel_state import GroupCoordinator
from vllm.model_executor.layers import sparse_attn_indexer
from vllm.model_executor.layers import utils as linear
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
from vllm.model_executor.models import registry
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability
from vllm.v1.worker.cpu_worker import CPUWorker as CPUWorker  # as --worker-cls, it brings this to a new process

sys.modules["vllm._C_stable_libtorch"] = sys.modules["vllm._qutlass_C"] = ModuleType("absent")  # they need the driver
from vllm.platforms.cuda import CudaPlatformBase  # noqa: E402


class H100(CudaPlatformBase):
    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)


def select_gpu(monkeypatch, generation):
    """Our backends otherwise see no GPU, and so keep q in 16 bits."""
    monkeypatch.setattr("xqajit.integrations.vllm.support.gpu_generation", lambda: generation)


def reduce_scatter(group, tensor, dim=-1):
    """Gloo has none."""
    return group.all_reduce(tensor.contiguous()).chunk(group.world_size, dim)[group.rank_in_group].contiguous()


def select_prefill(config, select=mla_attention.get_mla_prefill_backend):
    with mock.patch("vllm.platforms.current_platform", H100()):
        return select(config)


def check_config(config, check=CpuPlatform.check_and_update_config):
    """The CPU platform would turn chunked prefill and prefix caching off for MLA."""
    with mock.patch.object(type(config.model_config), "use_mla", False):
        check(config)


CpuPlatform.get_attn_backend_cls = H100.get_attn_backend_cls
CpuPlatform.check_and_update_config = staticmethod(check_config)
# It searches every module, and trips over one that an earlier engine's n-gram drafter has imported.
CpuPlatform.register_triton_kernel_overrides = staticmethod(cache(CpuPlatform.register_triton_kernel_overrides))
mla_attention.get_mla_prefill_backend = select_prefill
registry._run_in_subprocess = lambda inspect: inspect()  # spares importing vLLM again for each model
sparse_attn_indexer.SparseAttnIndexer.forward_cpu = sparse_attn_indexer.SparseAttnIndexer.forward_cuda
linear.check_cpu_sgl_kernel = lambda *shape: False
QwenGatedDeltaNetAttention.forward_cpu = QwenGatedDeltaNetAttention.forward_cuda
GroupCoordinator.reduce_scatter = reduce_scatter
# Qwen3.5 and GLM import these even for text. They need torchvision, which does not load beside a torch for the CPU.
for name in ("qwen2_vl.image", "qwen2_vl.video", "qwen3_vl.video", "glm4v.image", "glm4v.video"):
    path = f"transformers.models.{name}_processing_{name.split('.')[0]}"
    sys.modules[path] = ModuleType(path)
    vars(sys.modules[path]).update(dict.fromkeys(["smart_resize", "Glm4vImageProcessor", "Glm4vVideoProcessor"]))
sys.modules[path := "transformers.models.gemma3.image_processing_gemma3"] = ModuleType(path)
sys.modules[path].Gemma3ImageProcessor = transformers.Gemma3ImageProcessorPil

_library = torch.library.Library("_C", "FRAGMENT")


def stands_in(schema):
    """For an op of the CPU extension, which this wheel lacks."""
    return lambda function: _library.impl(_library.define(schema), function, "CompositeExplicitAutograd")


stands_in("init_cpu_memory_env(int[] nodes) -> ()")(lambda nodes: None)
stands_in("greedy_argmax(Tensor logits) -> Tensor")(lambda logits: logits.argmax(-1))


def gather_cache(src_cache, dst, block_table, cu_seq_lens, batch_size, seq_starts):
    """Under context parallelism, vLLM's MLA calls this CUDA op on any platform."""
    size = src_cache.shape[1]
    for row, first, (start, end) in zip(block_table, seq_starts, pairwise(cu_seq_lens.tolist()), strict=False):
        positions = first + torch.arange(end - start)
        dst[start:end] = src_cache[row[positions // size], positions % size]


_custom_ops.cp_gather_cache = gather_cache


@stands_in("fused_gumbel_argmax(Tensor logits, Tensor seeds) -> Tensor")
def _(logits, seeds):
    generators = [torch.Generator().manual_seed(seed) for seed in seeds.tolist()]
    return torch.cat(
        [row.softmax(-1).multinomial(1, generator=own) for row, own in zip(logits, generators, strict=True)]
    )


@stands_in("compute_slot_mapping_kernel_impl(Tensor o, Tensor p, Tensor t, Tensor(a!) slots, int size) -> ()")
def _(offsets, positions, table, slots, size):
    for row, start, end in zip(table, offsets[:-1], offsets[1:], strict=False):
        slots[start:end] = row[positions[start:end] // size] * size + positions[start:end] % size


@stands_in(
    "rejection_greedy_sample_kernel_impl(Tensor(a!) out, Tensor e, Tensor d, Tensor t, Tensor b, Tensor? g, int n)->()"
)
def _(out, ends, drafts, targets, bonus, is_greedy, longest):
    for row, start, end, extra in zip(out, [0, *ends], ends, bonus.flatten(), strict=False):
        accepted = int((drafts[start:end] == targets[start:end]).cumprod(0).sum())
        row[: accepted + 1] = torch.cat([targets[start:end], extra[None]])[: accepted + 1]
