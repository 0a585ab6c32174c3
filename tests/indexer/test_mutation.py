"""Every barrier, wait and fence of the indexer's kernels is needed, and the emulator notices when one is gone."""

import re

import numpy as np
import pytest

import xqajit
from tests.attention.test_mutation import MUTATIONS, Mutant
from tests.conftest import KERNELS
from tests.indexer.running import SMALL, check, scoring
from xqajit.ops.indexer.cases import top_case


def score(engine):
    check(scoring([900, 40, 500], [2, 18, 1]), engine, xqajit.index_scores)
    invalid = scoring([4000], 1).arguments
    invalid["page_table"][0, 0] = -1
    assert np.isnan(xqajit.index_scores(**invalid, engine=engine)[0, :4000]).all()


def choose(engine):
    check(top_case("", [30, 40, 25_000, 700], 1, 600), engine, xqajit.top_slots)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "run", "arch", "sm_count"),
    [(SMALL, score, "sm_90a", 2), (SMALL, score, "sm_100", 2), (xqajit.TopSlotsSpec(), choose, "sm_90a", 1)],
)
def test_no_mutant_survives(spec, run, arch, sm_count):
    emulator = Mutant(arch, sm_count=sm_count)
    engine = xqajit.Engine(cache_dir=KERNELS, emulator=emulator)
    ptx = engine.compile(spec, arch).ptx
    run(engine)
    sites = [(match, other) for pattern, other in MUTATIONS for match in re.finditer(pattern, ptx)]
    assert len(sites) >= 10
    for match, other in sites:
        emulator.original, emulator.mutated = ptx, ptx[: match.start()] + other + ptx[match.end() :]
        with pytest.raises((xqajit.KernelFault, AssertionError)):
            run(engine)
