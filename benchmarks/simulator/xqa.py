"""XQA's two decode kernels, built and launched as FlashInfer does it."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.simulator.cubin import Cubin
from benchmarks.simulator.gpu import Dimensions, SimulatedGpu
from benchmarks.simulator.peer_build import compile_peer, flashinfer_data
from benchmarks.simulator.tensors import Argument, launch_on_tensors
from benchmarks.workloads.attention import XQA_GENERAL, XQA_HOPPER, Attention
from benchmarks.workloads.base import Inputs, Refused, Workload, unwritten
from xqajit.memory import TensorMap

Contender = Callable[[Inputs, SimulatedGpu], torch.Tensor]
_CACHE_TYPES = {"bfloat16": 0, "float8_e4m3": 2}
_MOST_DRAFT_TOKENS = 31  # one word of mask
_SEMAPHORES, _SCRATCH_BYTES = 1 << 16, 32 << 20


def contenders(work: Workload) -> dict[str, Contender]:
    """For the cases that FlashInfer's XQA is a peer on. It takes the second for fp8 alone, but both can run 16 bits."""
    if not isinstance(work, Attention) or not work.suits_xqa:
        return {}
    return {XQA_GENERAL: partial(_general, work), XQA_HOPPER: partial(_hopper, work)}


def _cubin(work: Attention, file: str) -> Cubin:
    if work.stored_as not in _CACHE_TYPES or work.page_size not in (16, 32, 64, 128):
        raise Refused(f"it has no {work.stored_as} cache in pages of {work.page_size} on Hopper")
    if work.queries > _MOST_DRAFT_TOKENS:
        raise Refused("it is no prefill kernel")
    macros = {
        "HEAD_ELEMS": work.head_size,
        "HEAD_GRP_SIZE": work.heads[0] // work.heads[1],
        "TOKENS_PER_PAGE": work.page_size,
        "CACHE_ELEM_ENUM": _CACHE_TYPES[work.stored_as],
        "SLIDING_WINDOW": int(bool(work.window)),
        "SPEC_DEC": int(work.queries > 1),
        "DTYPE": "__nv_bfloat16",
        **dict.fromkeys(["BEAM_WIDTH", "USE_CUSTOM_BARRIER"], 1),
        **dict.fromkeys(["INPUT_FP16", "USE_INPUT_KV", "LOW_PREC_OUTPUT", "MLA_WRAPPER", "IS_SPEC_DEC_TREE"], 0),
    }
    return compile_peer(flashinfer_data() / "csrc" / "xqa" / file, [f"-D{name}={to}" for name, to in macros.items()])


def _causal_bits(work: Attention) -> torch.Tensor:
    return torch.tensor([[(2 << row) - 1 for row in range(work.queries)]] * len(work.lengths), dtype=torch.int32)


def _leading_arguments(work: Attention, inputs: Inputs, out: torch.Tensor, mask: list[Argument]) -> list[Argument]:
    """From the window to the cache's scale, where the two kernels agree."""
    table = inputs["page_table"]
    cache = inputs["k_cache"], inputs["v_cache"], table, inputs["seq_lens"], table.shape[1]
    window: list[Argument] = [work.window] if work.window else []
    return [*window, 1.0, None, out, inputs["q"], *mask, inputs["sinks"], cache, len(table), 1.0, None]


def _launch(gpu: SimulatedGpu, cubin: Cubin, grid: Dimensions, warpgroups: int, arguments: list[Argument]) -> None:
    workspace = torch.zeros(_SEMAPHORES, dtype=torch.int32), torch.empty(_SCRATCH_BYTES, dtype=torch.uint8)
    shared_bytes = int.from_bytes(cubin.variable("smemSize"), "little")
    launch_on_tensors(gpu, cubin, grid, (128, 1, warpgroups), shared_bytes, [*arguments, *workspace])


def _tiles_in_table(work: Attention, inputs: Inputs, tile_tokens: int) -> int:
    return -(-inputs["page_table"].shape[1] * work.page_size // tile_tokens)


def _general(work: Attention, inputs: Inputs, gpu: SimulatedGpu) -> torch.Tensor:
    cubin, out = _cubin(work, "mha.cu"), unwritten(inputs["q"])
    batch, kv_heads, group = len(work.lengths), work.heads[1], work.heads[0] // work.heads[1]
    splits = min(max(1, gpu.hardware.sm_count // (batch * kv_heads)), _tiles_in_table(work, inputs, 256))
    drafts = work.queries > 1
    shape: list[Argument] = [work.queries, kv_heads, group, None] if drafts else [kv_heads]
    strides = [stride // work.head_size for stride in inputs["k_cache"].stride()[:3]]
    arguments = [*shape, *_leading_arguments(work, inputs, out, [_causal_bits(work)] if drafts else []), *strides]
    row_tiles = -(-work.queries * group // 32) if drafts else 1
    _launch(gpu, cubin, (splits, kv_heads * row_tiles, batch), 2, arguments)
    return out


def _hopper(work: Attention, inputs: Inputs, gpu: SimulatedGpu) -> torch.Tensor:
    batch, kv_heads, group = len(work.lengths), work.heads[1], work.heads[0] // work.heads[1]
    drafts = work.queries > 1
    if drafts and (work.window or work.sinks or work.queries * group <= 32):
        raise Refused("FlashInfer avoids it for such drafts, since its results are wrong there")
    if drafts and work.kv_dtype.itemsize > 1:
        raise Refused("it takes drafts over an fp8 cache alone")
    cubin, out = _cubin(work, "mha_sm90.cu"), unwritten(inputs["q"])
    wanted_splits = int(gpu.hardware.sm_count * 3 // (batch * kv_heads) / 4 + 0.5)
    splits = min(max(1, wanted_splits), _tiles_in_table(work, inputs, 64))
    arguments = [kv_heads, *_leading_arguments(work, inputs, out, [])]
    for cache in (inputs["k_cache"], inputs["v_cache"]):
        size, strides = cache.itemsize, tuple(cache.itemsize * stride for stride in cache.stride()[2::-1])
        dims, span = (work.head_size, kv_heads, work.page_size, 1 << 31), min(128, size * work.head_size)
        box = span // size, 1, min(work.page_size, 64), 1
        arguments.append(TensorMap(cache.data_ptr(), size, dims, strides, box, span))
    arguments += [(work.queries, None, _causal_bits(work))] if drafts else []
    _launch(gpu, cubin, (-(-work.queries // (64 // group)) if drafts else 1, splits, kv_heads * batch), 3, arguments)
    return out
