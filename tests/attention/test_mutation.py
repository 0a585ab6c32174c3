"""Every barrier, wait and fence of the attention kernels is needed, and the emulator notices when one is gone."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import xqajit
from tests.attention.running import check, sample, small
from tests.conftest import KERNELS
from tests.marks import slow
from xqajit.ops.mla.cases import build as build_mla
from xqajit.ops.sparse.cases import build as build_sparse

# An instruction, and what takes its place.
MUTATIONS = [
    (r"bar\.(sync|arrive)\s[^;]*;|bar\.warp\.sync\s[^;]*;|cp\.async\.wait_group[^;]*;|cp\.async\.commit_group;", ""),
    (r"bar\.red\.or\.pred out, [^;]*;", "mov.pred out, in;"),
    (r"acq_rel", "acquire"),
    (r"acq_rel", "release"),
    (r"fence\.proxy\.async[^;]*;|wgmma\.wait_group[^;]*;|wgmma\.commit_group[^;]*;", ""),
    (r"mbarrier\.try_wait[^;]*;", "setp.eq.u32 p, 0, 0;"),
    (r"(@p )?mbarrier\.arrive[^;]*;", ""),
    (r"tcgen05\.(fence|wait|commit|dealloc)[^;]*;", ""),
]
EXCUSE = "the emulator cannot see"


class Mutant(xqajit.Emulator):
    original = mutated = None

    def launch(self, ptx, **options):
        try:
            super().launch(self.mutated if ptx == self.original else ptx, **options)
        except xqajit.KernelFault as fault:
            if "malformed PTX" in str(fault):
                pytest.fail(f"a mutant that cannot run proves nothing: {fault}")
            raise


def source_lines(artifact, offset):
    """Of the instruction at this offset in the PTX, and of the call that it was inlined into."""
    location = artifact.ptx[:offset].rsplit(".loc", 1)[1].splitlines()[0]
    lines = artifact.source.splitlines()
    return [lines[int(number) - 1].strip() for number in re.findall(r"\b1 (\d+) \d+", location)]


def check_a_bad_page(case, engine, function):
    given = case.arguments
    given["slots" if "slots" in given else "page_table"][1, 0] = -(2**31)
    assert np.isnan(function(**given, engine=engine)[0][given.get("q_offsets", [0, 1])[1]]).all()


def survivors(spec, build_case, sm_count, *more_builders):
    arch = "sm_100" if spec.family == "tcgen05" else "sm_90a"
    emulator = Mutant(arch, sm_count=sm_count)
    engine = xqajit.Engine(cache_dir=KERNELS, emulator=emulator)
    artifact, kernel = engine.compile(spec, arch), engine.kernel(spec)

    def function(engine, **arguments):
        return kernel(**arguments)

    def check_all():
        check(build_case(), engine, function)
        check_a_bad_page(build_case(), engine, function)
        for build in more_builders:
            check(build(), engine, function)

    check_all()
    sites = [(match, other) for pattern, other in MUTATIONS for match in re.finditer(pattern, artifact.ptx)]
    assert len(sites) > 10
    emulator.original = artifact.ptx
    for match, other in sites:
        emulator.mutated = artifact.ptx[: match.start()] + other + artifact.ptx[match.end() :]
        try:
            check_all()
        except (xqajit.KernelFault, AssertionError):
            continue
        lines = source_lines(artifact, match.start())
        if not any(EXCUSE in line for line in lines):
            yield match[0], lines


ONE_HEAD = small(num_q_heads=4, num_kv_heads=1)
# More work ids than one list holds, so that the scan runs and blocks list twice. The long one is split.
LENS = [2100, 20, 140, *[0] * 40, 3, *[0] * 40, 30]
# Each warp surveys so few alone. The first batch goes round robin, and the second wastes its speculative load.
FEW_LENS = [[20, 30, 20], [100, 100, 100, 1500]]


@pytest.mark.parametrize(
    ("spec", "count", "options"),
    [
        pytest.param(ONE_HEAD, 1, {}, id="mma"),
        slow(replace(ONE_HEAD, kv_dtype="fp8", dtype="bf16", rope_style="neox"), 1, {}, id="mma, fp8 and RoPE"),
        slow(replace(ONE_HEAD, num_q_heads=1, fused_append=True, skip_softmax=True), 1, {"scale": 8.0}, id="mma, skip"),
        slow(replace(ONE_HEAD, fused_append=True, draft_mask=True, head_size=256), 3, {}, id="mma, wide"),
        slow(replace(ONE_HEAD, family="wgmma"), 1, {}, id="wgmma"),
        slow(replace(ONE_HEAD, family="wgmma", rope_style="gptj"), 1, {}, id="wgmma, features"),
        slow(replace(ONE_HEAD, family="wgmma", kv_dtype="fp8", fused_append=True), 1, {}, id="wgmma, widened"),
    ],
)
def test_decode(spec, count, options):
    spec = replace(spec, max_q_len=count)

    def builder(lens):
        return lambda: sample(spec, lens, [count * bool(length) for length in lens], **options)

    # Only a call without offsets patches its new tokens into the tiles.
    more = [*map(builder, FEW_LENS), partial(sample, spec, FEW_LENS[0], count, **options)]
    found = survivors(spec, builder(LENS), 1 + (spec.family == "wgmma"), *more)
    # The vote on skipping a tile already keeps the epilogue from a stage that is still read.
    # A lone warpgroup is held together by its products, and its epilogue ends in the barrier that starts a merge.
    spare = 2 if spec.family == "wgmma" else spec.skip_softmax
    assert [instruction for instruction, _ in found] == ["bar.sync 1, 128;"] * spare


@pytest.mark.slow
def test_warpgroups_that_take_turns():
    spec = replace(ONE_HEAD, family="wgmma", max_q_len=40, tile_tokens=64, stages=3)
    lens = [700, 60, 130, *LENS[3:-1], 45]
    many = partial(sample, spec, lens, [40 * (length > 40) for length in lens])
    few = partial(sample, spec, [160, 170, 60], [40] * 3, window=100), partial(sample, spec, [1500], [30])
    # A merge starts with a barrier, though the epilogue has just ended in one.
    assert [instruction for instruction, _ in survivors(spec, many, 2, *few)] == ["bar.sync 1, 256;"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "size", "dtype"), [("mma", 328, "bf16"), ("wgmma", 328, "bf16"), ("wgmma", 336, "fp8")]
)
def test_mla(family, size, dtype):
    spec, counts = xqajit.MlaSpec(4, size, size - 64, dtype, family=family), [int(length > 0) for length in LENS]
    many, few = (partial(build_mla, spec, "sample", *batch) for batch in [([900, *LENS[1:]], counts), (FEW_LENS[0], 1)])
    # The commit of q·k's second half also covers its first.
    spare = ["wgmma.commit_group.sync.aligned;"] * (family == "wgmma" and dtype != "fp8")
    assert [instruction for instruction, _ in survivors(spec, many, 2, few)] == spare


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "spare"),
    [
        # A row tile that skips the table's check still meets, for kernels that go on to rotate q or to read drafts.
        pytest.param({"max_q_len": 40}, ["bar.sync 1, 256;"], id="two softmax groups"),
        # A lone softmax group with a thread for each row is ordered by its products, so a split needs no last barrier.
        pytest.param({"max_q_len": 2}, ["bar.sync 1, 128;"], id="held queries"),
    ],
)
def test_tcgen05(changes, spare):
    """The slopes make later tiles rescale the output."""
    spec = replace(ONE_HEAD, family="tcgen05", tile_tokens=64, stages=2, **changes)
    lens, slopes = [1200, 60, 130, *LENS[3:-1], 45], np.float32([0, 0, 0.1, 0.3])
    counts = [spec.max_q_len * (length > 40) for length in lens]

    def build_case():
        return sample(spec, lens, counts, alibi_slopes=slopes)

    def build_few():
        return sample(spec, [60, 70, 60], [spec.max_q_len] * 3)

    assert [instruction for instruction, _ in survivors(spec, build_case, 2, build_few)] == spare


@pytest.mark.slow
@pytest.mark.parametrize("family", ["wgmma", "tcgen05"])
def test_slots(family):
    spec = xqajit.SparseMlaSpec(4, 272, 264, dtype="float16", family=family, stages=2)

    def build_case(lens=(900, *LENS[1:])):
        case = build_sparse(spec, "sample", lens, gaps=0.1, counted=True)
        case.arguments["slots"][2] = -1
        case.arguments["q"] *= 8  # so that later tiles rescale the output
        return case

    assert not list(survivors(spec, build_case, 2, partial(build_case, FEW_LENS[0])))
