"""Which tiles each block takes, from the kernel's own scheduling code. No tile is loaded, so batches may be large."""

import struct
from functools import cache
from typing import NamedTuple

import numpy as np

import xqajit
from xqajit import dtypes
from xqajit.emulator import Buffer
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch

MOST_SEGMENTS = 1024


class Segment(NamedTuple):
    request: int
    head: int
    begin: int  # These two count tiles.
    end: int
    split: int
    splits: int
    partial_index: int


LISTING_KERNEL = f"""
extern "C" __global__ void __launch_bounds__(THREADS) list_work(const __grid_constant__ Params p, int* listed) {{
  constexpr int FIELDS = {len(Segment._fields)};
  int* to = listed + (blockIdx.y * gridDim.x + blockIdx.x) * {MOST_SEGMENTS} * FIELDS;
  Cursor cursor = find_share(p, survey_requests(p));
  do {{
    if (warp() == 0) list_segments(p, cursor);
    __syncthreads();
    if (thread() < shared().listed) {{
      const Segment& s = shared().segments[thread()];
      const int fields[] = {{s.index, kv_head(s), s.begin, s.end, s.split, s.splits,
                            int(partial_index_of(s, s.split))}};
      for (int i = 0; i < FIELDS; ++i) to[thread() * FIELDS + i] = fields[i];
    }}
    to += shared().listed * FIELDS, cursor = shared().cursor;
    __syncthreads();
  }} while (!is_done(cursor));
  commit_copies(), await_copies<0>();
}}
"""


@cache
def listing_ptx(source):
    return nvrtc.compile_source(source[: source.index('extern "C" __global__')] + LISTING_KERNEL, Arch(90)).ptx


class Lister(xqajit.Emulator):
    """Runs only the scheduling of each attention launch, and keeps a list of segments for each of its blocks."""

    def __init__(self, sm_count):
        super().__init__("sm_90a", sm_count)
        self.launches = []

    def launch(self, ptx, *, grid, params, buffers, source="", **sizes):
        if any(buffer.name == "scratch" and not buffer.writable for buffer in buffers):
            return  # a merge
        listed = np.zeros((grid[0] * grid[1], MOST_SEGMENTS, len(Segment._fields)), np.int32)
        buffers = [*buffers, Buffer("listed", listed.ctypes.data, listed.shape, listed.strides, 4, True)]
        params, sizes = [params[0], struct.pack("Q", listed.ctypes.data)], sizes | {"dependent": False}
        super().launch(listing_ptx(source), grid=grid, params=params, buffers=buffers, **sizes)
        self.launches.append([[Segment(*row) for row in block[block[:, 3] > 0].tolist()] for block in listed])

    def list(self, lengths, counts, mla=False, kv_heads=1):
        """For MLA with 128 heads, or else for 4 heads of 64 on each KV head, in tiles of 128 tokens."""
        half, tokens = dtypes.NUMPY["float16"], sum(counts)
        options = {
            "seq_lens": np.int32(lengths),
            "page_table": np.zeros((len(lengths), max(-(-max(lengths) // 16), 64)), np.int32),
            "q_offsets": np.cumsum([0, *counts], dtype=np.int32),
            "max_q_len": max(counts),
            "engine": xqajit.Engine(emulator=self),
        }
        if mla:
            xqajit.mla_decode(np.empty((tokens, 128, 576), half), np.empty((1, 16, 576), half), scale=1, **options)
        else:
            cache = np.empty((1, 16, kv_heads, 64), half)
            xqajit.decode_attention(np.empty((tokens, 4 * kv_heads, 64), half), cache, cache, **options)
        return self.launches
