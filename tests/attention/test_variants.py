"""Users' own functions, against the same functions on NumPy arrays and against torch's FlexAttention."""

from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.attention.draws import Dice
from tests.attention.running import check, profiled, sample, skip_without, small
from tests.marks import quick_only
from tests.test_docs import run
from xqajit import Variant
from xqajit.jit.op import op_of
from xqajit.ops.cases import relative_error

MIXED = Variant(
    score=lambda s, b, h, q, k, table, step: s * table[h, b] - abs(q - k) // step * 0.05,
    mask=lambda b, h, q, k, table, step: (q + 2 * k + h) % step != 1,
)
FIELDS = {"variant": MIXED, "variant_args": "float16[2] int"}


def expression(dice, kind, depth):
    """Python text of a boolean, an integer or a float. Floats decide nothing, so rounding cannot flip a result."""

    def of(other):
        return expression(dice, other, depth - 1)

    leaves = {
        "bool": ["(k <= q)", "flags[k % 7 - 7]", "(h == 1)"],
        "int": ["q", "k", "k", "h", "b", "step", "-3", "(q - k)", "(k * 1000003)"],
        "float": ["s", "s", "gain", "0.25", "table[h, k % 5]"],
    }
    forms = {
        "bool": [
            lambda: f"({of('int')} {dice.pick(['<', '<=', '>', '>=', '==', '!='])} {of('int')})",
            lambda: f"({of('bool')} {dice.pick('&|^')} {of('bool')})",
            lambda: f"(~flags[{of('int')} % 7])",
        ],
        "int": [
            lambda: f"({of('int')} {dice.pick('+-*&|^')} {of('int')})",
            lambda: f"(({of('int')} + k) {dice.pick(['//', '%'])} {dice.pick(['7', '-4', 'step', '(h - 1)', 'q'])})",
            lambda: f"np.{dice.pick(['minimum', 'maximum'])}({of('int')}, {of('int')})",
            lambda: f"(({of('int')} + k) {dice.pick(['<<', '>>'])} {dice.pick(['3', 'h', 'k', '(q - 2)'])})",
            lambda: f"np.where({of('bool')}, {of('int')}, {of('int')})",
            lambda: f"{dice.pick(['abs', '-', '~'])}({of('int')})",
            lambda: f"(({of('int')} % 7 - 3) ** np.maximum({of('int')} % 7 - 2, 0))",
        ],
        "float": [
            lambda: f"({of('float')} {dice.pick('+-*')} {of('float')})",
            lambda: f"np.where({of('bool')}, {of('float')}, {of('float')})",
            lambda: f"({of('int')} % 11 / 4)",
            lambda: f"table[h, {of('int')} % 10 - 5]",
            lambda: f"np.{dice.pick(['log', 'sqrt'])}(1 + abs({of('float')}))",
            lambda: f"np.exp(np.tanh({of('float')}))",
        ],
    }
    return dice.pick(forms[kind])() if depth else dice.pick(leaves[kind])


@pytest.mark.parametrize("seed", quick_only([0, 1], range(12)))
def test_random_expressions(emulated, seed):
    check_random_expressions(emulated("sm_90a"), seed)


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_on_a_gpu(mirrored, seed):
    check_random_expressions(mirrored, seed)


def check_random_expressions(engine, seed):
    dice, names = Dice(seed), "b, h, q, k, table, flags, step, gain"
    score = eval(f"lambda s, {names}: s + {expression(dice, 'float', 4)} + {expression(dice, 'int', 3)} % 5")
    mask = eval(f"lambda {names}: {expression(dice, 'bool', 3)} | (k % 3 == h)")
    arguments = dice.rng.normal(size=(2, 5)).astype(np.float32), dice.rng.random(7) < 0.5, 3, 0.75
    q, k, v = (dice.rng.normal(size=(2, 2, count, 16)).astype(np.float16) for count in (6, 70, 70))
    family = ["scalar", "mma", "wgmma"][seed % 3]
    skip_without(family, engine)
    options = {"variant": Variant(score, mask), "variant_args": arguments, "family": family}
    got = xqajit.sdpa(q, k, v, **options, engine=engine)

    logits, places = q.astype(np.float64) @ k.astype(np.float64).mT / 4, np.indices((2, 2, 6, 70))
    with np.errstate(divide="ignore"):
        logits = np.where(mask(*places, *arguments), score(logits, *places, *arguments), -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    assert relative_error(got, weights / weights.sum(-1, keepdims=True) @ v.astype(np.float64)) < 3e-3


SPECS = {
    "drafts": small(kv_dtype="fp8", max_q_len=4, draft_mask=True, **FIELDS),
    "beams": small(beam_width=2, skip_softmax=True, **FIELDS),
    "prefill": small(max_q_len=20, kv_dtype="int8", rope_style="neox", family="wgmma", **FIELDS),
    "sdpa": xqajit.SdpaSpec(64, 4, 2, mask="added", max_q_len=9, **FIELDS),
}


def check_cases(spec, engine):
    for case in op_of(spec).cases(spec):
        check(case, engine, op_of(spec).function)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "drafts")) for name in SPECS])
def test_the_sweeps_cases(emulated, name):
    engine = emulated("sm_90a")
    check_cases(SPECS[name], engine)
    assert engine.compile(SPECS[name], "sm_90a").stack_bytes == 0


@pytest.mark.parametrize("name", SPECS)
def test_the_sweeps_cases_on_a_gpu(mirrored, name):
    skip_without(SPECS[name].family, mirrored)
    check_cases(SPECS[name], mirrored)


@pytest.mark.parametrize("skip", [None, pytest.param(1.0, marks=pytest.mark.slow)])
def test_the_extremes_of_float32_are_ordinary_scores(emulated, skip):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 70, 1, 64)).astype(np.float16)
    options = {"variant": Variant(score=lambda s, b, h, q, k, score: score), "skip_softmax": skip, "engine": emulated()}
    for score in np.finfo(np.float32).min, np.finfo(np.float32).max:
        got = xqajit.decode_attention(q[:, 0], k, v, None, variant_args=(score,), **options)
        assert relative_error(got, v.astype(np.float64).mean(1)) < 2e-3


@pytest.mark.slow
def test_the_sign_of_a_zero_reaches_a_variant(emulated):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 9, 1, 64)).astype(np.float16)
    options = {"variant": Variant(mask=lambda b, h, q, k, zero: 1 / zero > 0), "engine": emulated()}
    seen, hidden = (xqajit.decode_attention(q[:, 0], k, v, None, variant_args=(x,), **options) for x in (0.0, -0.0))
    assert seen.all() and not hidden.any()


@pytest.mark.slow
def test_alibi_costs_little_more_as_a_variant(emulated):
    slopes, engine = np.linspace(0.01, 0.1, 8, dtype=np.float32), emulated("sm_90a", sm_count=1)
    alibi = Variant(score=lambda s, b, h, q, k, slopes: s + slopes[h] * (k - q))
    plain = small(head_size=128)
    built_in = profiled(sample(plain, [2048], alibi_slopes=slopes), engine)
    varied = profiled(sample(replace(plain, variant=alibi, variant_args="float32[1]"), [2048]), engine)
    assert varied.warp_instructions <= 1.15 * built_in.warp_instructions


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_recipes_give_flex_attentions_results():
    torch = pytest.importorskip("torch")
    from torch.nn.attention.flex_attention import flex_attention
    from transformers.models.t5.modeling_t5 import T5Attention

    page = run("docs/variants.md")
    arrays = [torch.from_numpy(page[name]).double().transpose(1, 2) for name in "qkv"]
    place = torch.arange(24)
    bias = torch.from_numpy(page["table"])[T5Attention._relative_position_bucket(place - place[:, None], False)]
    prefix, border, first, end = torch.tensor([[10, 3], [9, 20], [4, 10], [12, 15]])
    masks = {
        "biased": lambda b, q, k: k <= q,
        "prefixed": lambda b, q, k: (k <= q) | (k < prefix[b]),
        "packed": lambda b, q, k: (k <= q) & ((q < border[b]) == (k < border[b])),
        "sparse": lambda b, q, k: (k <= q) & (q - k < 12) & ((q - k) % 3 == 0),
        "spanned": lambda b, q, k: (k <= q) | ((q >= first[b]) & (k < end[b])),
    }
    for name, visible in masks.items():

        def modified(s, b, h, q, k, visible=visible, weight=float(name == "biased")):
            return torch.where(visible(b, q, k), s + weight * bias[q, k, h], -torch.inf)

        assert relative_error(page[name], flex_attention(*arrays, modified).transpose(1, 2).numpy()) < 2e-3, name


@pytest.mark.parametrize(
    ("score", "way_out"),
    [
        (lambda s, b, h, q, k: s if k < q else 0, "np.where"),
        (lambda s, b, h, q, k: s + np.ones(4)[h], "variant_args"),
        (lambda s, b, h, q, k: s + [1, 2][h], "variant_args"),
        (lambda s, b, h, q, k: np.arctan(s), "tanh"),
        (lambda s, b, h, q, k: s + pow(k, 2, 5), "modulus"),
        (lambda s, b, h, q, k: s - 2 ** (-h - 1) * (q - k), r"2\.0 \*\* x"),
        (lambda s, b, h, q, k: s * 2 ** (k - q), r"2\.0 \*\* x"),
        (lambda s, b, h, q, k, table: table[q / 2], "//"),
        (lambda s, b, h, q, k, table: table[1:], "slice"),
        (lambda s, b, h, q, k: sum(s * step for step in range(300)), "256 steps"),
        (lambda s, q, k: s, "Both functions"),
    ],
)
def test_what_cannot_be_traced(score, way_out):
    with pytest.raises(xqajit.SpecError, match=way_out):
        Variant(score)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "arguments 9; score score",
        "arguments 0",
        "arguments 0; score t0",
        "arguments 0; t0 = add t0 1; score t0",
        "arguments 0; t0 = system k; score t0",
        "arguments 0; t0 = add k; score t0",
        "arguments 0; t0 = add i k; score t0",
        "arguments 0; t0 = sum i k; score t0",
        "arguments 0; score 1*/}",
        "arguments 0; score 99999999999999999999999999",
        "arguments 0; t0 = less score 1; mask t0",
        "arguments 0; score score" + " " * 20000,
        3,
    ],
    ids=lambda text: str(text)[:40],
)
def test_bad_text_is_refused(text):
    with pytest.raises(xqajit.SpecError):
        Variant.from_text(text)


def test_a_manifest_holds_a_variant(tmp_path):
    (path := tmp_path / "kernels.toml").write_text(small(**FIELDS).manifest_entry())
    assert xqajit.read_manifest(path) == [small(**FIELDS)]


@pytest.mark.parametrize("arguments", [(), (np.ones(3, np.float16), 3), (np.ones((8, 2), np.float16), "3")])
def test_arguments_that_do_not_suit(emulated, arguments):
    with pytest.raises(xqajit.InputError, match="variant_args"):
        xqajit.decode_attention(
            **sample(small(), [5]).arguments, variant=MIXED, variant_args=arguments, engine=emulated()
        )


@pytest.mark.slow
def test_the_torch_op(emulated):
    torch = pytest.importorskip("torch")
    from xqajit.integrations.torch import handle

    variant, engine = Variant(score=lambda s, b, h, q, k, bias: s + bias[b, h, q, k]), emulated()
    (q, k, v), bias = torch.randn(3, 1, 2, 9, 16).half(), torch.randn(1, 2, 9, 9)
    got = torch.ops.xqajit.sdpa(q, k, v, variant=handle(variant), variant_args=[bias], engine=handle(engine))
    wanted = (q.double() @ k.double().mT / 4 + bias).softmax(-1) @ v.double()
    assert relative_error(got.numpy(), wanted.numpy()) < 2e-3


@pytest.mark.parametrize(
    ("functions", "way_out"),
    [
        ({"mask": lambda b, h, q, k: np.where(k <= q, 0, -np.inf)}, "score function"),
        ({"mask": lambda b, h, q, k, seen: 1e9 * (seen[b, k] - 1)}, "score function"),
        ({"mask": lambda b, h, q, k: np.where(k <= q, 0, -10000)}, "score function"),
        ({"score": lambda score, b, h, q, k: k <= q}, "mask function"),
    ],
)
def test_a_mask_and_a_score_are_not_taken_for_each_other(functions, way_out):
    with pytest.raises(xqajit.SpecError, match=way_out):
        Variant(**functions)


@pytest.mark.parametrize(
    ("variant", "dtype", "way_out"),
    [
        (Variant(mask=lambda b, h, q, k, table: table[b, k]), np.float16, "score function"),
        (Variant(mask=lambda b, h, q, k, seen: (1 - seen[b, k]) * -10000), np.int64, "score function"),
        (Variant(mask=lambda b, h, q, k, hidden: ~hidden[b, k]), np.int32, "hidden == 0"),
        (Variant(score=lambda score, b, h, q, k, table: table[b, k]), bool, "mask function"),
    ],
)
def test_nor_are_they_where_an_argument_decides_the_type(emulated, variant, dtype, way_out):
    arguments = sample(small(), [20]).arguments | {"variant": variant, "variant_args": (np.zeros((1, 20), dtype),)}
    with pytest.raises(xqajit.InputError, match=way_out):
        xqajit.decode_attention(**arguments, engine=emulated())
