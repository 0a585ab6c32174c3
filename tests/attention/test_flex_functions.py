"""Functions written for FlexAttention, against what torch itself computes for them."""

import gc
import operator
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

import xqajit
from xqajit import Variant
from xqajit.integrations.torch import handle
from xqajit.ops.cases import relative_error
from xqajit.ops.variant.reference import vary

SHAPE = 2, 2, 6, 70
RANDOM = torch.Generator().manual_seed(0)
SLOPES, GAIN, ORDER = torch.tensor([0.5, -0.25]), torch.tensor(0.75), torch.tensor([1, 0])
SPANS, CHOSEN = torch.randint(8, (70, 2), generator=RANDOM), torch.randint(18, (2, 6, 5), generator=RANDOM).int()
QUERIES, KEYS = torch.randn(2, 6, 8, generator=RANDOM), torch.randn(70, 8, generator=RANDOM)


def within_span(b, h, q, k):
    first, end = SPANS[k]
    return (first <= q) & (q < end + SPANS[k][1]) | (k == 0)


MASKS = {
    "joined": or_masks(and_masks(noop_mask, within_span), lambda b, h, q, k: torch.logical_not((k ^ q) >> 2)),
    "chosen": lambda b, h, q, k: (CHOSEN[h, q] == (k // 4).unsqueeze(-1)).any(dim=-1) & (CHOSEN[b, q, :] < 18).all(),
    "clamped": lambda b, h, q, k: (q << 3).clamp(min=9, max=30).sub(k).abs().le(torch.max(SPANS[q, 0], h + 4)),
}
SCORES = {
    "rows": lambda s, b, h, q, k: s + torch.dot(QUERIES[h, q], KEYS[k]) * GAIN + QUERIES[b, q].mean(),
    "computed": lambda s, b, h, q, k: GAIN.exp() * s + (1 - SLOPES * GAIN)[h] * torch.tensor([0.1, 0.2])[b] * k / 9,
    "lookups": lambda s, b, h, q, k: (
        s * SLOPES[ORDER][h] + KEYS[SPANS][k, h, b] + QUERIES[ORDER[0]][q, h] + torch.ones_like(KEYS[k]).sum()
    ),
    "activations": lambda s, b, h, q, k: (
        functional.gelu(s) + functional.gelu(s, approximate="tanh") * functional.silu(s) - functional.softplus(s, 2)
    ),
    "more activations": lambda s, b, h, q, k: functional.relu(s) + functional.logsigmoid(s) - functional.leaky_relu(s),
    "rounding": lambda s, b, h, q, k: (
        ((x := (k - 35) / 4).round() + x.floor() * 2 - x.ceil() + x.long() % 3 - x.trunc() + x.sign()) / 4
        + torch.div(k - 35, q + 2, rounding_mode="trunc") / 9
        + torch.fmod(k - 35, 4).to(s.dtype)
    ),
    "curves": lambda s, b, h, q, k: (
        torch.sin(k.float()) * torch.cos(s) + torch.exp2(-1.0 * h) * torch.log2(k + 1) - torch.rsqrt(1 + s.square())
    ),
    "choices": lambda s, b, h, q, k: (
        s.where(k > q, torch.full_like(s, 2)).masked_fill(k == 9, -torch.inf) + SLOPES.where(SLOPES > 0, GAIN)[h]
    ),
}
VARIANTS = {name: {"mask": mask} for name, mask in MASKS.items()} | {name: {"score": f} for name, f in SCORES.items()}


def by_torch(logits, score=lambda s, *_: s, mask=noop_mask):
    def edited(s, *place):
        return torch.where(mask(*place), score(s, *place), -torch.inf)

    places = torch.from_numpy(np.indices(SHAPE)).flatten(1)
    return torch.vmap(edited)(torch.from_numpy(logits).float().flatten(), *places).view(SHAPE).double().numpy()


@pytest.mark.parametrize("name", VARIANTS)
def test_the_graph_computes_what_torch_does(name):
    logits, variant = np.random.default_rng(0).standard_normal(SHAPE), Variant(**VARIANTS[name])
    wanted = by_torch(logits, **VARIANTS[name])
    np.testing.assert_allclose(vary(variant, (), logits, *np.indices(SHAPE)), wanted, atol=1e-4)
    assert Variant.from_text(str(variant)) == variant


def check_kernel(attend, **functions):
    q, k, v = (torch.randn(2, 2, count, 16, generator=RANDOM).half() for count in (6, 70, 70))
    logits = by_torch((q.double() @ k.double().mT / 4).numpy(), **functions)
    wanted = torch.from_numpy(logits).softmax(-1).nan_to_num(0) @ v.double()
    assert relative_error(attend(q, k, v).numpy(), wanted.numpy()) < 3e-3


CASES = [("rows", "chosen", "mma"), ("rounding", "joined", "scalar"), ("activations", "clamped", "wgmma")]
CASES += [("curves", "chosen", "wgmma")]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_kernel_does_too(emulated, case):
    functions, engine = {"score": SCORES[case[0]], "mask": MASKS[case[1]]}, emulated("sm_90a")
    variant = Variant(**functions)
    check_kernel(lambda *x: xqajit.sdpa(*x, variant=variant, family=case[2], engine=engine), **functions)
    spec = xqajit.SdpaSpec(16, 2, 2, dtype="float16", max_q_len=6, variant=variant, family=case[2])
    assert engine.compile(spec, "sm_90a").stack_bytes == 0


def test_each_call_reads_its_own_variants_tensors_and_no_cache_keeps_them(emulated):
    def biased(table):
        return lambda s, b, h, q, k, step=1: s + (table * 2)[k] * step

    tables, engine = [torch.randn(70, generator=RANDOM) for _ in range(2)], emulated()
    for table in tables * 2:
        variant = Variant(biased(table))
        table += torch.randn(70, generator=RANDOM)
        check_kernel(lambda *x, own=variant: xqajit.sdpa(*x, variant=own, engine=engine), score=biased(table))
    held = weakref.ref(tables[0])
    del tables
    gc.collect()
    assert held() is None
    names = {"variant": handle(variant), "engine": handle(engine)}
    handle(Variant(biased(torch.zeros(70))))
    check_kernel(lambda *x: torch.ops.xqajit.sdpa(*x, **names), score=biased(table))


def test_captured_tensors_follow_variant_args_in_a_spec():
    variant = Variant(lambda s, b, h, q, k, step: s + SPANS[k, h] * step)
    spec = xqajit.DecodeSpec(64, 2, 2, variant=variant, variant_args="float")
    assert spec.variant_args == "float int64[2]" and not spec.variant.captured
    with pytest.raises(xqajit.SpecError, match="takes 1 variant_args"):
        xqajit.DecodeSpec(64, 2, 2, variant=variant)


@pytest.mark.parametrize(
    ("score", "way_out"),
    [
        (lambda s, b, h, q, k: s + SLOPES.cumsum(0)[h], "outside the function"),
        (lambda s, b, h, q, k: s + SPANS.sum(1)[k], "outside the function"),
        (lambda s, b, h, q, k: s + SPANS[k], "index its last axis"),
        (lambda s, b, h, q, k: s + QUERIES[h].sum(), "give each an index"),
        (lambda s, b, h, q, k: s + (SPANS[k] * KEYS[k]).sum(), "2 and 8"),
        (lambda s, b, h, q, k: s + SLOPES[h, k], "gets 2 indices"),
        (lambda s, b, h, q, k: s + operator.iadd(SLOPES * 2, 1)[h], "in place"),
        (lambda s, b, h, q, k: s + (SLOPES * 2).clamp_(min=0)[h], "in place"),
        (lambda s, b, h, q, k: s + functional.relu(SLOPES * 2, inplace=True)[h], "in place"),
        (lambda s, b, h, q, k: operator.setitem(x := torch.zeros(4), slice(2), SLOPES) or s + x[h], "in place"),
        (lambda s, b, h, q, k: s + torch.neg(SLOPES, out=torch.zeros(2))[h], "in place"),
        (lambda s, b, h, q, k: s + (SPANS[k] * SLOPES.max(0).values).sum(), "along an axis"),
        (lambda s, b, h, q, k: s.type(torch.LongTensor), "name a dtype"),
        (lambda s, b, h, q, k: torch.atan(s), "atan cannot be traced"),
        (lambda s, b, h, q, k: s + SLOPES.cfloat().real[h], "outside the function"),
        (lambda s, b, h, q, k: sum(row[k] for row in torch.ones(9, 70)), "8 variant_args and captured"),
    ],
)
def test_what_cannot_be_traced(score, way_out):
    with pytest.raises(xqajit.SpecError, match=way_out):
        Variant(score)
