"""The `wgmma` model against published times of FlashInfer's FlashAttention 3."""

from dataclasses import replace

import pytest
import torch

from benchmarks.simulator import H100, SimulatedGpu, SimulatorError
from benchmarks.simulator.flash_attention import HEAD_SIZE, causal_prefill
from xqajit.ops.cases import TOLERANCE, relative_error

# Microseconds in bfloat16 with 8 KV heads, by requests, queries, keys and heads, from tile-ai/TileOPs' pull request
# 1642: the kernel's time by CUPTI, after a flush of L2. Its GPU is an H200, which has the H100's SMs and more DRAM.
# It does not state the clock. That project locks its H200s to 1,500 MHz (pull request 1588), so they do not throttle.
PUBLISHED = {(4, 512, 512, 32): 39.8, (2, 512, 4096, 32): 125.8, (1, 512, 4096, 64): 123.9}
LOCKED_H200 = replace(H100, cycles_per_second=1.5e9, dram_bytes_per_cycle=0.92 * 4800 / 1.5, dram_channels=96)


def checked_prefill(gpu, requests, queries, keys, heads, kv_heads):
    """Every row of one query head in each group is held to float64, and all others must have been written."""
    generator, group = torch.Generator().manual_seed(0), heads // kv_heads
    q = torch.randn(requests, queries, heads, HEAD_SIZE, generator=generator).bfloat16()
    k, v = torch.randn(2, requests, keys, kv_heads, HEAD_SIZE, generator=generator).bfloat16()
    out, hidden = causal_prefill(gpu, q, k, v), torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1)
    assert out.isfinite().all()
    for kv_head in range(kv_heads):
        head = kv_head * group + (kv_head + 1) % group
        logits = q[:, :, head].double() @ k[:, :, kv_head].double().mT / HEAD_SIZE**0.5
        wanted = logits.masked_fill(hidden, -torch.inf).softmax(-1) @ v[:, :, kv_head].double()
        assert relative_error(out[:, :, head].double().numpy(), wanted.numpy()) <= TOLERANCE["bfloat16"]
    return 1e6 * gpu.seconds


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "least"), list(zip(PUBLISHED, [0.78, 0.88, 0.88], strict=True)), ids=str)
def test_it_takes_somewhat_less_than_its_published_time(shape, least):
    """The model's L2 bounds the two long cases, so they say little about its tensor cores."""
    simulated = checked_prefill(SimulatedGpu(LOCKED_H200), *shape, 8)
    print(f"{simulated:.1f} us for {PUBLISHED[shape]}: {simulated / PUBLISHED[shape] - 1:+.1%}")
    assert least <= simulated / PUBLISHED[shape] <= 1.02


@pytest.mark.slow
def test_the_error_of_the_sms_alone():
    """With L2 out of the way, only `wgmma` and the softmax count. The real GPU had an L2, so this is an upper bound."""
    shape = requests, queries, keys, heads = 2, 512, 4096, 32
    quarter = replace(LOCKED_H200, l2_bytes_per_cycle=20000).part(33)
    simulated = checked_prefill(SimulatedGpu(quarter), requests, queries, keys, heads // 4, 2)
    print(f"{simulated:.1f} us for {PUBLISHED[shape]}: {simulated / PUBLISHED[shape] - 1:+.1%}")
    assert 0.74 <= simulated / PUBLISHED[shape] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 130, 333, 6, 2), (1, 1, 5, 1, 1)])
def test_it_is_launched_rightly_on_partial_tiles_and_odd_groups(shape):
    checked_prefill(SimulatedGpu(H100.part(5)), *shape)


def test_other_types_are_refused():
    with pytest.raises(SimulatorError, match="bfloat16 heads of 128"):
        causal_prefill(None, *torch.zeros(3, 1, 4, 1, HEAD_SIZE))
