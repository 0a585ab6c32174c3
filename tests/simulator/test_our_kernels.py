"""Our cubins give float64's results. The emulator runs PTX, so nothing else checks what ptxas made."""

import pytest

import xqajit
from benchmarks.simulator.cubin import load_cubin
from benchmarks.simulator.gpu import load_code
from benchmarks.simulator.hardware import H100
from tests.attention.draws import drawn, drawn_narrow_or_sparse
from tests.attention.running import check, sample, small
from xqajit.jit.op import OPS, op_of

pytestmark = pytest.mark.slow

OTHER_SPECS = [
    xqajit.RopeSpec(64),
    xqajit.RopeQkvSpec(64, mrope=True),
    *(xqajit.AppendSpec(64, kv_dtype=kind, rope_style="neox") for kind in ("bf16", "fp8", "e5m2", "int8", "nvfp4")),
    *(xqajit.AppendMlaSpec(kv_dtype=kind) for kind in ("bf16", "fp8_ds_mla")),
    xqajit.ConcatMlaSpec(),
    xqajit.FindPrefixesSpec(),
    small(prefixes=True),
    xqajit.MergeSpec(),
    xqajit.AppendIndexSpec(kv_dtype="fp8"),
    *(xqajit.IndexScoresSpec(64, dtype=kind, kv_dtype="fp8") for kind in ("bf16", "fp8")),
    xqajit.TopSlotsSpec(),
    *(xqajit.RwkvSpec(64, kind=kind) for kind in ("wkv6", "gla")),
    xqajit.RwkvSpec(64, "bfloat16"),
    *(xqajit.GatedDeltaRuleSpec(128, by_channel=by_channel) for by_channel in (False, True)),
    xqajit.Mamba2Spec(48, 32, "float16"),
    xqajit.CausalConv1dSpec(),
    *(op.spec() for name, op in OPS.items() if name in ("shift", "decay", "gate")),
]


@pytest.mark.parametrize(
    ("draw", "seed"), [(drawn, seed) for seed in range(32)] + [(drawn_narrow_or_sparse, seed) for seed in range(14)]
)
def test_a_seeded_draw(simulated, draw, seed):
    spec, _, sm_count, case = draw(seed)
    engine = simulated(sm_count)
    check(case, engine, op_of(spec).function)
    assert not load_code(load_cubin(engine.compile(spec, "sm_90a").cubin), H100).lacking


@pytest.mark.parametrize("spec", OTHER_SPECS, ids=str)
def test_the_edge_cases_of_the_other_ops(simulated, spec):
    engine = simulated(4)
    for case in op_of(spec).cases(spec):
        check(case, engine, op_of(spec).function)
    assert not load_code(load_cubin(engine.compile(spec, "sm_90a").cubin), H100).lacking


def test_every_op_is_among_them():
    specs = [*OTHER_SPECS, *(draw(seed)[0] for draw in (drawn, drawn_narrow_or_sparse) for seed in range(8))]
    assert {op_of(spec).function.__name__ for spec in specs} == set(OPS)


def test_a_call_of_several_launches(simulated):
    case, engine = sample(small(max_q_len=40), [300, 50, 0, 70, 900], [1, 40, 1, 8, 4]), simulated(3)
    with engine.timing() as gpu:
        check(case, engine)
    assert len(gpu.launches) == 3 and gpu.cycles == sum(launched.cycles for launched in gpu.launches)
