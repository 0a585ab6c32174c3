"""Divergence, barriers and the instructions that lanes run together."""

import numpy as np
import pytest

from tests.emulator.harness import faults, result_of, run, run_ptx
from xqajit.emulator import Emulator

T = np.arange(64)
LANE = T % 32


def test_lanes_loop_as_often_as_each_needs_and_meet_again():
    got = result_of(
        """
        u32 x = t + 1, steps = 0;
        while (x != 1) { x = x & 1 ? 3 * x + 1 : x / 2; ++steps; }
        out[t] = __shfl_xor_sync(~0u, steps, 1);""",
        threads=64,
    )

    def steps(x):
        return 0 if x == 1 else 1 + steps(3 * x + 1 if x % 2 else x // 2)

    assert got.tolist() == [steps((t ^ 1) + 1) for t in range(64)]


def test_lanes_rejoin_even_where_the_rare_path_is_placed_last():
    got = run_ptx("""
        setp.eq.u32 %p0, %r0, 3;
        @%p0 bra rare;
        join: activemask.b32 %r1; bra done;
        rare: add.u32 %r2, %r0, 1; bra join;
        done:""")
    assert (got == 0xFFFFFFFF).all()


@pytest.mark.parametrize(
    ("above", "below"),
    [("", "add.u32 %r3, %r0, 1; bra again;"), ("bra again; latch: add.u32 %r3, %r0, 1;", "bra latch;")],
    ids=["jumps", "falls through"],
)
def test_lanes_start_an_iteration_together_where_a_loop_has_two_back_edges(above, below):
    got = run_ptx(f"""
        mov.u32 %r2, 0;
        setp.ne.u32 %p0, %r0, 3;
        {above}
        again: activemask.b32 %r1;
        add.u32 %r2, %r2, 1;
        setp.eq.u32 %p1, %r2, 3;
        @%p1 bra done;
        @%p0 bra again;
        {below}
        done:""")
    assert (got == 0xFFFFFFFF).all()


def test_a_branch_table():
    got = run_ptx("""
        rem.u32 %r2, %r0, 3;
        table: .branchtargets first, second, third;
        brx.idx %r2, table;
        first: mov.u32 %r1, 10; bra done;
        second: mov.u32 %r1, 20; bra done;
        third: mov.u32 %r1, 30;
        done:""")
    assert got.tolist() == [10 + t % 3 * 10 for t in range(32)]


def test_scopes_may_repeat_and_hide_names():
    add = "{ .reg .pred %p0; .reg .b32 n; mov.u32 n, 0; again: add.u32 n, n, 1; setp.lt.u32 %p0, n, 3; @%p0 bra again;"
    add += "add.u32 %r1, %r1, n; }"
    got = run_ptx(f"mov.u32 %r1, 0; setp.eq.u32 %p0, %r0, 0; {add} {add} @%p0 add.u32 %r1, %r1, 100;")
    assert got.tolist() == [106] + [6] * 31


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("__shfl_sync(~0u, t, 5, 8)", T // 8 * 8 + 5),
        ("__shfl_sync(~0u, t, 31 - t)", T ^ 31),
        ("__shfl_up_sync(~0u, t, 3, 16)", np.where(T % 16 < 3, T, T - 3)),
        ("__shfl_down_sync(~0u, t, 3)", np.where(LANE > 28, T, T + 3)),
        ("__ballot_sync(~0u, t % 4 == 0 && t < 40)", np.where(T < 32, 0x11111111, 0x11)),
        ("__all_sync(~0u, t < 40) + 2 * __any_sync(~0u, t == 50)", np.where(T < 32, 1, 2)),
        ("__reduce_add_sync(~0u, t)", np.where(T < 32, 496, 1520)),
        ("__reduce_min_sync(0xFFFFu << (t & 16), 20 - (int)t)", (5 - T // 16 * 16) % 2**32),
        ("__match_any_sync(~0u, t / 8)", 0xFF << LANE // 8 * 8),
        ("t & 1 ? __ballot_sync(0xAAAAAAAA, 1) : 0", T % 2 * 0xAAAAAAAA),
        ("__syncthreads_count(t < 41)", 41),
        ("__syncthreads_or(t == 63) + 2 * __syncthreads_and(t != 63)", 1),
    ],
)
def test_collectives(expression, want):
    np.testing.assert_array_equal(result_of(f"out[t] = {expression};", threads=64), want)


def test_one_lane_of_each_warp_is_elected():
    body = 'asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(out[t]));'
    assert result_of(body, threads=64).reshape(2, 32).sum(axis=1).tolist() == [1, 1]


def test_a_barrier_does_not_wait_for_threads_that_exited():
    got = result_of("if (t >= 40) return; smem[t] = t; __syncthreads(); out[t] = smem[39 - t];", threads=96, shared=160)
    assert got[:40].tolist() == list(range(39, -1, -1))


def test_a_block_may_end_in_part_of_a_warp():
    got = result_of("smem[t] = t; __syncthreads(); out[t] = smem[39 - t];", threads=40, shared=160)
    assert got.tolist() == list(range(39, -1, -1))


HAND_OVER = """
    if (t < 32) { smem[t] = t; PTX("bar.arrive 1, 64;"); }
    else if (t < 64) { PTX("bar.sync 1, 64;"); out[t] = smem[63 - t]; }
    else if (BYSTANDER) out[t] = smem[t - 64];"""


def test_a_named_barrier_orders_only_those_who_take_part():
    got = result_of(HAND_OVER.replace("BYSTANDER", "0"), threads=96, shared=128)
    assert got[32:64].tolist() == list(range(31, -1, -1))
    with faults("race|uninitialized"):
        result_of(HAND_OVER.replace("BYSTANDER", "1"), threads=96, shared=128)


@pytest.mark.parametrize("barrier", ["bar.warp.sync -1;", "barrier.sync 0;"])
def test_unaligned_barriers_may_be_reached_by_different_paths(barrier):
    got = run_ptx(f"""
        .shared .align 4 .b32 cell;
        setp.eq.u32 %p0, %r0, 7;
        @%p0 bra writer;
        {barrier} bra done;
        writer: st.shared.u32 [cell], 42; {barrier}
        done: ld.shared.u32 %r1, [cell];""")
    assert (got == 42).all()


def test_a_polling_warp_lets_the_one_that_it_waits_for_run():
    got = result_of(
        """
        if (t == 0) smem[0] = 0;
        __syncthreads();
        if (t == 0) { while (atomicAdd(smem, 0) == 0) {} __threadfence_block(); out[0] = smem[1]; }
        if (t == 32) { smem[1] = 9; __threadfence_block(); atomicExch(smem, 1); }""",
        threads=64,
        shared=8,
    )
    assert got[0] == 9


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("@%p0 bra skip; bar.sync 0; bra done; skip: bar.sync 0; done:", "divergent warp"),
        ("@%p0 bar.sync 0;", "divergent warp"),
        ("@%p0 bra skip; shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1; skip: bar.sync 0;", "divergent warp"),
        ("@%p0 shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1;", "member mask does not take part"),
        ("vote.sync.ballot.b32 %r1, %p0, 0xFFFF;", "not in its own member mask"),
        ("@%p0 ret; movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;", "only part of the warp"),
        ("@%p0 bra skip; bar.warp.sync -1; skip: barrier.sync 0;", "deadlock.*warp barrier"),
        ("shr.u32 %r2, %r0, 5; bar.sync %r2;", "deadlock: barrier 0 has 32 of 64"),
        ("bar.sync 1, 48;", "whole warps"),
        ("again: @%p0 bra again;", "deadlock: an endless loop"),
        ("@%p0 trap;", "trap"),
    ],
)
def test_broken_control_flow(body, message):
    with faults(message):
        run_ptx(f"setp.lt.u32 %p0, %r0, 5; {body}", threads=64)


def test_blocks_run_in_an_order_that_the_seed_fixes():
    def order(seed):
        tickets, counter = np.zeros(16, np.uint32), np.zeros(1, np.uint32)
        body = "if (t == 0) tickets[b] = atomicAdd(counter, 1);"
        run(body, blocks=16, emulator=Emulator(seed=seed), tickets=tickets, counter=counter)
        return tickets.tolist()

    assert order(0) == order(0) != order(1)
    assert order(0) != sorted(order(0)) == list(range(16))
