"""Thirteen kinds of bug, each planted in a small paged, pipelined, split kernel."""

import numpy as np
import pytest

from tests.emulator.harness import faults, read_only, run

# Sums the first `length` rows of 64 halves, by multiplying each page of 16 rows with a matrix of ones.
KERNEL = r"""
constexpr int PAGE = 16 * 32, RED = 2 * PAGE;
__shared__ u64 full[2];
__shared__ u32 ticket;
const int warp = t / 32, lane = t % 32, length = *lengths, first = 3 * b, last = min(first + 3, (length + 15) / 16);
auto fetch = [&](int page) {
  u32* stage = smem + (page - first) % 2 * PAGE;
  int id = 0;
  if (page < last || BUG == TABLE_OVERRUN) id = ((volatile int*)table)[page];
  if (BULK) {
    u64* barrier = full + (page - first) % 2;
    if (t == 0 && page < last) {
      mbarrier_expect(barrier, 4 * PAGE + 16 * (BUG == WRONG_BYTE_COUNT));
      bulk_copy(stage, pages + id * 2 * PAGE, 4 * PAGE, barrier);
    }
  } else {
    const bool live = page * 16 + t / 8 < length;
    if (page < last && (live || BUG != TAIL_NOT_FILLED))
      copy16(stage + 4 * t, pages + id * 2 * PAGE + 8 * t, 16 * live);
    commit();
  }
};
if (BULK) {
  if (t == 0) { mbarrier_init(full, 1); mbarrier_init(full + 1, 1); }
  __syncthreads();
}
float sums[2][4] = {};
fetch(first);
for (int page = first; page < last; ++page) {
  fetch(page + 1);
  if (BULK) {
    mbarrier_wait(full + (page - first) % 2, BUG == WRONG_PARITY ? 0 : (page - first) / 2);
  } else {
    wait<BUG == WAIT_OFF_BY_ONE ? 2 : 1>();
    if (BUG != NO_BARRIER_AFTER_WAIT) __syncthreads();
  }
  u32 tile[4], row = shared(smem + (page - first) % 2 * PAGE + lane % 16 * 32 + warp * 8 + lane / 16 * 4);
  #define LOAD(trans) asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0, %1, %2, %3}, [%4];" \
      : "=r"(tile[0]), "=r"(tile[1]), "=r"(tile[2]), "=r"(tile[3]) : "r"(row) : "memory")
  if (BUG == NO_TRANSPOSE) LOAD(""); else LOAD(".trans");
  for (int n = 0; n < 2; ++n)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%5,%6}, {%0,%1,%2,%3};"
        : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
        : "r"(0x3C003C00), "r"(tile[2 * n]), "r"(tile[2 * n + 1]));
  if (BUG != NO_BARRIER_BEFORE_REUSE) __syncthreads();
}
volatile float* exchange = (float*)smem + RED;
volatile float* columns = exchange + 64 + (BUG == SHARED_OVERRUN);
if (lane < 4)
  for (int i = 0; i < 4; ++i) exchange[warp * 16 + i / 2 * 8 + lane * 2 + i % 2] = sums[i / 2][i % 2];
if (BUG != NO_WARP_BARRIER) __syncwarp();
if (lane < 16) columns[warp * 16 + lane] = exchange[warp * 16 + lane];
if (BUG != NO_EPILOGUE_BARRIER) __syncthreads();
if (t < 64) partial[b * 68 + t] = columns[t];
__syncthreads();
if (t == 0) {
  if (BUG != NO_FENCE) __threadfence();
  ticket = atomicInc(counter, 1);
  __threadfence();
}
__syncthreads();
if (ticket == 1 && t < 16) {
  const float4 x = ((float4*)partial)[t], y = ((float4*)(partial + (BUG == MISALIGNED ? 66 : 68)))[t];
  ((float4*)out)[t] = {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
}"""
BUGS = {
    "NO_BARRIER_AFTER_WAIT": "read is not ordered after a write by a cp.async",
    "NO_BARRIER_BEFORE_REUSE": "write is not ordered after a read",
    "WAIT_OFF_BY_ONE": "read is not ordered after a write by a cp.async",
    "TABLE_OVERRUN": "out of bounds.*of table",
    "SHARED_OVERRUN": "out of bounds.*shared",
    "NO_EPILOGUE_BARRIER": "read is not ordered after a write by thread",
    "MISALIGNED": "misaligned access",
    "TAIL_NOT_FILLED": "uninitialized read",
    "WRONG_BYTE_COUNT": "deadlock.*16 bytes pending",
    "WRONG_PARITY": "race|deadlock",
    "NO_FENCE": "global memory race",
    "NO_WARP_BARRIER": "read is not ordered after a write by thread",
}
BULK_BUGS = ("WRONG_BYTE_COUNT", "WRONG_PARITY")


def is_right(bug, bulk):
    length = 80 if bulk else 70
    pages = np.random.default_rng(0).integers(-8, 9, (5, 16, 64)).astype(np.float16)
    table, out = np.int32([3, 0, 4, 1, 2, 0])[:5], np.zeros(64, np.float32)
    preamble = f"enum {{ NONE, NO_TRANSPOSE, {', '.join(BUGS)} }}; constexpr int BUG = {bug}, BULK = {int(bulk)};"
    run(
        KERNEL,
        threads=128,
        blocks=2,
        shared=4096 + 512,
        preamble=preamble,
        fresh=["partial"],
        pages=read_only(pages),
        table=table,
        lengths=np.int32([length]),
        partial=np.zeros(136, np.float32),
        counter=np.zeros(1, np.uint32),
        out=out,
    )
    return (out == pages[table].reshape(-1, 64)[:length].sum(axis=0, dtype=np.float32)).all()


@pytest.mark.parametrize("bulk", [False, True])
def test_the_kernel_itself_is_right(bulk):
    assert is_right("NONE", bulk)


@pytest.mark.parametrize("bug", BUGS)
def test_the_bug_faults(bug):
    with faults(BUGS[bug]):
        is_right(bug, bug in BULK_BUGS)


def test_a_missing_transpose_shows_in_the_result():
    assert not is_right("NO_TRANSPOSE", False)
