"""Every barrier, wait and fence of the recurrent kernels is needed, and the emulator notices when one is gone."""

import re
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.attention.test_mutation import MUTATIONS, Mutant, source_lines
from tests.conftest import KERNELS
from tests.recurrent.running import DELTA, KDA, MAMBA, WKV, case_of, check_prefill, check_step, one_prefill
from xqajit.ops.recurrent import batch, tiling
from xqajit.ops.recurrent.cases import Step

ARRIVALS = r"bar\.arrive\s[^;]*;", ""
HANDOVERS = r"(?<=red\.)release|(?<=ld\.)acquire", "relaxed"
PREFILL = Step("", [260], heads=1)
IN_SEGMENTS = Step("", [450], heads=1), 8
SHARED = Step("", [70], heads=4)
TWO_TEAMS_APART = Step("", [130], heads=1), 4
SHORT = Step("", [12, 1, 2], {"state_slots": [1, 0, 1]}, heads=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "runs", "least"),
    [
        (replace(DELTA, part="scan"), [IN_SEGMENTS, (PREFILL, 1), TWO_TEAMS_APART], 40),
        (replace(WKV, part="scan"), [IN_SEGMENTS, (PREFILL, 1)], 24),
        (replace(MAMBA, part="scan"), [IN_SEGMENTS, (PREFILL, 1)], 16),
        (replace(DELTA, part="chunks"), [(SHARED, 1)], 5),
        (replace(KDA, part="chunks"), [(PREFILL, 1)], 4),
        (KDA, [(SHORT, 1)], 3),
    ],
    ids=lambda value: str(value) if isinstance(value, xqajit.Spec) else "",
)
def test_no_mutant_survives(monkeypatch, spec, runs, least):
    monkeypatch.setattr(batch, "MOST_UNSURVEYED", 1)
    monkeypatch.setattr(tiling, "LOG2_SHORTEST_SEGMENT", 1)
    engines = [xqajit.Engine(cache_dir=KERNELS, emulator=Mutant("sm_90a", sm_count=count)) for _, count in runs]
    artifact = engines[0].compile(spec, "sm_90a")

    def check_all(ptx):
        for engine, (step, _) in zip(engines, runs, strict=True):
            engine.emulator.original, engine.emulator.mutated = artifact.ptx, ptx
            check_step(engine, spec, step)
        if spec.part == "chunks" and spec.by_channel:  # only one warp sees these decays
            given = one_prefill(spec, 40)
            given["g"][18:28], given["q"][:] = 1.4, given["q"] * 2**-12
            check_prefill(engines[0], spec, given)
        if spec.part == "tokens":  # only a bad offset makes the survey's threads meet
            given = case_of(spec, SHORT).arguments
            given["offsets"][2] = -1
            assert np.isnan(xqajit.gated_delta_rule(**given, engine=engines[0])[12:]).all()

    check_all(artifact.ptx)
    sites = [
        (match, other)
        for pattern, other in [*MUTATIONS, ARRIVALS, HANDOVERS]
        for match in re.finditer(pattern, artifact.ptx)
    ]
    survivors = []
    for match, other in sites:
        try:
            check_all(artifact.ptx[: match.start()] + other + artifact.ptx[match.end() :])
        except (xqajit.KernelFault, AssertionError):
            continue
        survivors.append((match[0], *source_lines(artifact, match.start())))
    assert len(sites) >= least and not survivors
