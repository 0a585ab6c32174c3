"""The model against times that others measured on an H100."""

import statistics

import pytest

from benchmarks.cases import FP8, K
from benchmarks.simulator import contest, xqa
from benchmarks.workloads.attention import XQA_HOPPER, Attention
from benchmarks.workloads.base import PEER_TOLERANCE

# Microseconds of XQA's Hopper kernel over an fp8 cache, by requests and tokens, from vLLM's pull request 43232.
# That source names neither its GPU nor its heads; an H100 and 32/8 heads follow from its slope.
PUBLISHED = {
    **{(1, K): 7.6, (1, 2 * K): 8.1, (1, 4 * K): 10.5, (1, 8 * K): 14.5, (1, 16 * K): 21.3, (1, 32 * K): 35.1},
    **{(8, K): 11.4, (8, 2 * K): 17.0, (8, 4 * K): 28.0, (8, 8 * K): 49.8},
    **{(16, K): 15.6, (16, 2 * K): 26.8, (16, 4 * K): 48.3},
}


@pytest.mark.slow
def test_xqa_takes_its_published_times():
    errors = {}
    for (requests, tokens), microseconds in PUBLISHED.items():
        work = Attention("published", (tokens,) * requests, kv_dtype=FP8)
        inputs = contest.make_inputs(work)
        out, gpu = contest.run_peer(xqa.contenders(work)[XQA_HOPPER], inputs)
        assert work.error(inputs, out) <= PEER_TOLERANCE
        errors[requests, tokens] = 1e6 * gpu.seconds / microseconds - 1
    print({batch: f"{error:+.1%}" for batch, error in errors.items()})
    assert max(map(abs, errors.values())) <= 0.06
    assert statistics.mean(map(abs, errors.values())) <= 0.03
