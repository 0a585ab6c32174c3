"""The race detector: each pattern passes with its synchronisation and faults without."""

import re

import numpy as np
import pytest

from tests.emulator.harness import faults, result_of
from xqajit.emulator import Emulator

# «needed» is synchronisation that must not be missing, and «needed¦instead» one that must not be swapped.
CHOICE = re.compile(r"«(.*?)(?:¦(.*?))?»", re.S)

WITHIN_A_BLOCK = {
    "read after write": "smem[t] = t; «__syncthreads();¦__syncwarp();» out[t] = smem[t ^ 32];",
    "write after read": """
        smem[t] = t; __syncthreads(); out[t] = smem[t ^ 32]; «__syncthreads();¦__syncwarp();» smem[t] = 0;""",
    "write after write": 'smem[t] = t; «__syncthreads();¦PTX("");» smem[t ^ 32] = 0;',
    "inside a warp": """
        smem[t] = t; «__syncwarp();¦out[t] = __shfl_xor_sync(~0u, t, 1); PTX("");» out[t] += smem[t ^ 1];""",
    "half a warp": "smem[t] = t; __syncwarp(0xFFFFu << (t & 16)); out[t] = smem[t ^ «8¦16»];",
    "one of many readers": """
        if (t == 0) smem[0] = 1;
        __syncthreads();
        if (t «< 32¦< 33») out[t] = smem[0];
        __syncwarp();
        if (t == 0) smem[0] = 2;""",
    "a chain of barriers": """
        if (t == 5) smem[0] = 1;
        «__syncwarp();»
        if (t == 0) mbarrier_arrive(barrier);
        if (t == 40) { mbarrier_wait(barrier, 0); out[0] = smem[0]; }""",
    "bytes of one word": """
        volatile u8* bytes = (u8*)smem;
        bytes[t] = t; out[t] = bytes[t]; bytes[t ^ «0¦1»] = 0;""",
    "a narrow write after a wide read": """
        if (t < 8) smem[t] = t;
        __syncthreads();
        if (t == 0) out[0] = ((u64*)smem)[0] >> x[1];
        PTX("");
        if (t == 1) ((u16*)smem)[4] = 0;
        PTX("");
        if (t == 0) ((u16*)smem)[0] = 0;
        PTX("");
        if (t == 2) ((u16*)smem)[«5¦3»] = 0;""",
    "one store, two values": "smem[t / 2] = «t / 2¦t»;",
    "a thread's own copy": "copy16(smem + 4 * t, x + 4 * t); «commit();» «wait<0>();» out[t] = smem[4 * t];",
    "another thread's copy": """
        copy16(smem + 4 * t, x + 4 * t); commit();
        «wait<0>(); __syncthreads();¦__syncthreads(); wait<0>();» out[t] = smem[4 * (t ^ 32)];""",
    "a ring for each warp": """
        u32 sum = 0, *ring = smem + t / 32 * 256, lane = t % 32;
        copy16(ring + 4 * lane, x + 4 * t); commit();
        #pragma unroll 1
        for (int i = 0; i < 40; ++i) {
          copy16(ring + (i + 1) % 2 * 128 + 4 * lane, x + 4 * t); commit();
          wait<«1¦2»>(); «__syncwarp();»
          sum += ring[i % 2 * 128 + lane];
          «__syncwarp();»
        }
        out[t] = sum;""",
    "copies that arrive at an mbarrier": """
        if (t == 0) {
          copy16(smem, x);
          «PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(shared(barrier)));¦mbarrier_arrive(barrier);»
        }
        mbarrier_wait(barrier, 0); out[t] = smem[t % 4];""",
    "a producer warp": """
        if (t == 0) for (int i = 0; i < 4; ++i) {
          mbarrier_wait(barrier + 1, ~i & 1);
          mbarrier_expect(barrier, 128); bulk_copy(smem, x + 32 * i, 128, barrier);
        }
        if (t >= 32) for (int i = 0; i < 4; ++i) {
          «mbarrier_wait(barrier, i & 1);»
          out[t] += smem[t - 32];
          «__syncwarp();»
          if (t == 32) mbarrier_arrive(barrier + 1);
        }""",
    "global memory": 'x[t] = t; «__syncthreads();¦PTX("");» out[t] = x[t ^ 32];',
    "in place": 'u32 old = x[t ^ 32]; «__syncthreads();¦PTX("");» x[t] = old;',
    "atomics after a plain store": """
        if (t == 0) smem[0] = 0;
        «__syncthreads();» atomicAdd(smem, t); «__syncthreads();» out[t] = smem[0];""",
}
MBARRIERS = """
    __shared__ u64 barrier[2];
    if (t == 0) { mbarrier_init(barrier, 1); mbarrier_init(barrier + 1, 1); }
    __syncthreads();"""

ATOMICS = r"""
#define TICKET(qualifiers) asm volatile("atom" qualifiers ".inc.u32 %0, [%1], 2;" : "=r"(n) : "l"(counter) : "memory")
"""
LAST_ARRIVER = """
    __shared__ u32 ticket;
    u32 n;
    x[b * 64 + t] = b + 1;
    %s
    if (ticket == 2) { %s out[t] = x[t ^ 32] + x[64 + t] + x[128 + (t ^ 1)]; }"""
BETWEEN_BLOCKS = {
    "fences in one thread": (
        """«__syncthreads();»
        if (t == 0) { «__threadfence();¦__threadfence_block();» TICKET(""); ticket = n; «__threadfence();» }
        __syncthreads();""",
        "",
    ),
    "fences in every thread": (
        """«__threadfence();» «__syncthreads();» if (t == 0) { TICKET(""); ticket = n; } __syncthreads();""",
        "«__threadfence();»",
    ),
    "one atomic": (
        """«__syncthreads();» if (t == 0) { TICKET("«.acq_rel¦.release».gpu"); ticket = n; } __syncthreads();""",
        "",
    ),
    "the release": (
        """__syncthreads(); if (t == 0) { TICKET("«.acq_rel¦.acquire».«gpu¦cta»"); ticket = n; } __syncthreads();""",
        "if (t == 1) *counter = 0;",
    ),
}


def variants(body):
    """The body as written, then once for each choice made wrongly."""
    choices = list(CHOICE.finditer(body))
    assert choices
    for wrong in [None, *(choice.start() for choice in choices)]:
        yield CHOICE.sub(lambda match, wrong=wrong: match[2] or "" if match.start() == wrong else match[1], body)


@pytest.mark.parametrize("name", WITHIN_A_BLOCK)
def test_within_a_block(name):
    def launch(body):
        body = MBARRIERS + body if "mbarrier" in WITHIN_A_BLOCK[name] else body
        result_of(body, threads=64, shared=2048, x=np.arange(256, dtype=np.uint32))

    right, *wrong = variants(WITHIN_A_BLOCK[name])
    launch(right)
    for body in wrong:
        with faults("memory race|uninitialized read"):
            launch(body)


@pytest.mark.parametrize("name", BETWEEN_BLOCKS)
def test_the_last_block_to_arrive(name):
    def launch(body, seed=0):
        arrays = {"x": np.zeros(192, np.uint32), "counter": np.zeros(1, np.uint32)}
        return result_of(body, threads=64, blocks=3, preamble=ATOMICS, emulator=Emulator(seed=seed), **arrays)

    right, *wrong = variants(LAST_ARRIVER % BETWEEN_BLOCKS[name])
    for seed in range(3):
        assert (launch(right, seed)[:64] == 6).all()
    for body in wrong:
        with faults("global memory race"):
            launch(body)


def test_a_merge_in_two_levels_passes_on_what_it_acquired():
    body = """
        x[b] = b;
        __threadfence();
        if (atomicAdd(counter + b / 2, 1) == 0) return;
        «__threadfence();»
        if (atomicAdd(counter + 2, 1) == 0) return;
        __threadfence();
        out[0] = x[0] + x[1] + x[2] + x[3];"""

    def launch(body):
        return result_of(body, threads=1, blocks=4, x=np.zeros(4, np.uint32), counter=np.zeros(3, np.uint32))[0]

    right, wrong = variants(body)
    assert launch(right) == 6
    with faults("global memory race"):
        launch(wrong)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "body", ["x[t] = b;", "if (b) x[t] = 1; else out[t] = x[t];", "if (b) x[t] = 1; else out[t] = __ldcg(x + t);"]
)
def test_two_blocks_race_whichever_runs_first(body, seed):
    body = body.replace("out[t] = __ldcg(x + t)", 'asm volatile("ld.cg.u32 %0, [%1];" : "=r"(out[t]) : "l"(x + t))')
    with faults("global memory race.*of another block"):
        result_of(body, blocks=2, emulator=Emulator(seed=seed), x=np.zeros(32, np.uint32))


def test_two_names_for_one_array_race():
    x = np.zeros(33, np.uint32)
    with faults("global memory race"):
        result_of("y[t] = x[t];", x=x[:32], y=x[1:])


@pytest.mark.parametrize("body", ["x[t] = 1; __syncthreads(); LOAD;", "LOAD; __syncthreads(); x[t] = 1;"])
def test_non_coherent_loads_need_memory_that_the_launch_leaves_alone(body):
    load = 'asm volatile("ld.global.nc.u32 %%0, [%%1];" : "=r"(out[t]) : "l"(x + t + %d))'
    result_of(body.replace("LOAD", load % 32), x=np.zeros(64, np.uint32))
    with faults("non-coherent load"):
        result_of(body.replace("LOAD", load % 31), x=np.zeros(64, np.uint32))


def test_an_early_read_is_remembered_through_thousands_of_others():
    body = """
        smem[t] = t;
        __syncthreads();
        volatile u32* cells = smem;
        u32 sum = t == 63 ? cells[«33¦0»] : 0;
        #pragma unroll 1
        for (int i = 0; i < 3000; ++i) sum += cells[1 + (t + i) % 63];
        out[t] = sum;
        if (t == 0) cells[0] = 1;"""
    right, wrong = variants(body)
    result_of(right, threads=64, shared=256)
    with faults("after a read by thread 63"):
        result_of(wrong, threads=64, shared=256)
