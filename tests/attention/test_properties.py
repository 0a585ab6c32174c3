"""Random combinations of features, shapes, types and architectures, over caches full of NaN."""

import pytest

from tests.attention.draws import drawn, drawn_narrow_or_sparse, drawn_with_few_heads, drawn_with_fp8_queries
from tests.attention.running import check, skip_without
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of, op_of


def seeds(draw, quick, in_all):
    return [pytest.param(draw, seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(in_all)]


@pytest.mark.parametrize(
    ("draw", "seed"),
    seeds(drawn, 7, 64)
    + seeds(drawn_narrow_or_sparse, 2, 28)
    + seeds(drawn_with_fp8_queries, 0, 4)
    + seeds(drawn_with_few_heads, 1, 6),
)
def test_any_combination_matches_float64(emulated, draw, seed):
    spec, arch, sm_count, case = draw(seed)
    engine = emulated(arch, sm_count)
    assert not any(engine.compile(each, arch).stack_bytes for each in kernels_of(spec, Arch.parse(arch)))
    check(case, engine, op_of(spec).function)


@pytest.mark.parametrize(
    ("draw", "seed"),
    seeds(drawn, 48, 48)
    + seeds(drawn_narrow_or_sparse, 21, 21)
    + seeds(drawn_with_fp8_queries, 12, 12)
    + seeds(drawn_with_few_heads, 6, 6),
)
def test_any_combination_matches_float64_on_a_gpu(mirrored, draw, seed):
    spec, _, _, case = draw(seed)
    skip_without(spec.family, mirrored)
    check(case, mirrored, op_of(spec).function)
