"""FlashInfer's FlashAttention 3 prefill, whose published times are the check of the `wgmma` model."""

import heapq
import struct
from dataclasses import replace
from itertools import accumulate, chain, product
from pathlib import Path

import torch

from benchmarks.simulator.cubin import Cubin
from benchmarks.simulator.errors import SimulatorError
from benchmarks.simulator.gpu import SimulatedGpu, pack_tensor_map
from benchmarks.simulator.peer_build import compile_peer, flashinfer_data
from benchmarks.simulator.tensors import span_of
from xqajit.memory import TensorMap

HEAD_SIZE = 128
_TILE, _THREADS, _SWIZZLE_BYTES, _NO_WINDOW = 128, 384, 128, -1
_INCLUDES = "include", "cutlass/include", "cccl/libcudacxx/include", "cccl/cub", "cccl/thrust"


def causal_prefill(gpu: SimulatedGpu, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """All are [batch, tokens, heads, 128] in bfloat16, and the last query sees the last key."""
    if any(x.dtype != torch.bfloat16 or x.shape[3:] != (HEAD_SIZE,) or not x.is_contiguous() for x in (q, k, v)):
        raise SimulatorError(f"this build of FlashAttention 3 takes contiguous bfloat16 heads of {HEAD_SIZE}")
    cubin, out = _cubin(), torch.full_like(q, torch.nan)
    schedule = _schedule(gpu.hardware.sm_count, len(q), q.shape[1], q.shape[2], k.shape[1])
    mapping = gpu.map(map(span_of, [q, k, v, out, *schedule]))

    def tensor_map(x: torch.Tensor) -> bytes:
        described = _tensor_map(x)
        return pack_tensor_map(replace(described, address=mapping(described.address)))

    layouts, maps = b"".join(map(_layout, (q, k, v))), map(tensor_map, (q, k, v))
    mainloop = struct.pack("<128s256s256s256si4x32x3d", layouts, *maps, _NO_WINDOW, 0, HEAD_SIZE**-0.5, 1)
    epilogue = struct.pack("<Q32s24x", mapping(out.data_ptr()), _layout(out))  # no log-sum-exp
    lists = (mapping(each.data_ptr()) for each in schedule)
    scheduler = struct.pack("<8Q3I", *lists, *_fast_divisor(q.shape[2] // k.shape[2]))
    grid, shared_bytes = (gpu.hardware.sm_count, 1, 1), int.from_bytes(cubin.variable("shared_bytes"), "little")
    gpu.launch(cubin, grid, (_THREADS, 1, 1), shared_bytes, [mainloop, epilogue, scheduler], mapping)
    return out


def _cubin() -> Cubin:
    return compile_peer(Path(__file__).with_suffix(".cu"), [f"-I{flashinfer_data() / each}" for each in _INCLUDES])


def _schedule(blocks: int, batch: int, queries: int, heads: int, keys: int) -> list[torch.Tensor]:
    """FlashInfer's plan: each row tile in turn goes to the block with the least work. The lists are in its order."""
    loads, items = [(0, block) for block in range(blocks)], [list[tuple[int, ...]]() for _ in range(blocks)]
    for head, request, tile in product(range(heads), range(batch), reversed(range(-(-queries // _TILE)))):
        load, block = loads[0]
        visible = min(keys, keys - queries + (tile + 1) * _TILE)
        heapq.heapreplace(loads, (load + 2 * _TILE + visible, block))
        items[block].append((head, tile, request * queries, request * keys, queries, keys, request))
    offsets = [0, *accumulate(map(len, items))]
    return [torch.tensor(column, dtype=torch.int32) for column in (offsets, *zip(*chain(*items), strict=True))]


def _layout(x: torch.Tensor) -> bytes:
    """CuTe's layout of (tokens, elements, heads), whose middle stride is a constant."""
    return struct.pack("<3i4x2q", len(x) * x.shape[1], HEAD_SIZE, x.shape[2], x.stride(1), x.stride(2))


def _tensor_map(x: torch.Tensor) -> TensorMap:
    size, dims = x.itemsize, (HEAD_SIZE, len(x) * x.shape[1], x.shape[2])
    strides, box = (size * x.stride(1), size * x.stride(2)), (_SWIZZLE_BYTES // size, _TILE, 1)
    return TensorMap(x.data_ptr(), size, dims, strides, box, _SWIZZLE_BYTES)


def _fast_divisor(divisor: int) -> tuple[int, int, int]:
    """CUTLASS's FastDivmod: the divisor, and the multiplier and shift that stand in for it."""
    bits = (divisor - 1).bit_length()
    return (divisor, -(-(1 << 31 + bits) // divisor), bits - 1) if bits else (1, 0, 0)
