"""Random combinations of features, shapes, types and architectures, each from one seed."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

import xqajit
from xqajit.ops.decode.cases import build as build_decode
from xqajit.ops.mla.cases import build as build_mla
from xqajit.ops.prefixes.samples import sharing_batch
from xqajit.ops.sdpa.cases import build as build_sdpa
from xqajit.ops.sparse.cases import build as build_sparse

ARCHS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_90a", "sm_100", "sm_120"]
CHIPS = {"wgmma": ["sm_90a"], "tcgen05": ["sm_100", "sm_103"]}
EIGHT_BITS = ["fp8", "e5m2", "int8"]


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, odds):
        return bool(self.rng.random() < odds)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def arch(self, family):
        return self.pick(CHIPS.get(family, ARCHS))

    def batch(self, most, ragged):
        """Lengths and query counts."""
        size = self.between(1, 3 + ragged)
        others = [self.pick([1, self.between(0, min(most, 8)), self.between(0, most)]) for _ in range(size - 1)]
        counts = [most, *others] if ragged else [most] * size
        prefixes = [self.pick([0, self.between(1, 70), self.between(60, 600)]) for _ in counts]
        lens = [count + prefix for count, prefix in zip(counts, prefixes, strict=True)]
        if size > 1 and self.chance(0.3):
            lens[-1] = 0
        return lens, counts if ragged else most

    def logit_options(self, heads):
        sinks = self.rng.normal(size=heads).astype(self.pick([np.float32, np.float16, ml_dtypes.bfloat16]))
        options = {"softcap": 2.5, "sinks": sinks, "scale": -0.05}
        return {name: value for name, value in options.items() if self.chance(0.3)}


def in_nvfp4(dice, spec):
    size = dice.pick([64, 128, 128, 128, 192, 256, 320, 512])
    return replace(spec, head_size=size, v_size=dice.pick([None, None, 64, 128]), kv_dtype="nvfp4")


def in_records(dice, spec):
    return replace(spec, head_size=dice.pick([576, 576, 512]), v_size=dice.pick([512, 512, 136]), kv_dtype="fp8_ds_mla")


def with_fp8_queries(dice, spec):
    """Most of these multiply in fp8, which a rope or a head of half a chunk prevents."""
    halves = ["fp16", "bf16"]
    if dice.chance(0.8):
        sizes = {name: size + size % 16 for name in ("head_size", "v_size") if (size := getattr(spec, name))}
        spec = replace(spec, rope_style="none", **sizes)
    types = {"out_dtype": spec.out_dtype or dice.pick(halves), "new_dtype": dice.pick(halves)}
    return replace(spec, dtype="fp8", kv_dtype="fp8", **types)


def draw_decode(seed, family, packed=False, fp8=False):
    dice = Dice(seed)
    pipelined = family in CHIPS
    kv_heads, group = dice.between(1, 2), dice.pick([1, 2, 3, 4, 7, 8, 16, 40])
    width = 1 if pipelined or dice.chance(0.75) else dice.pick([2, 3, 5, 16])
    most = 1 if width > 1 else dice.pick([1, 1, 2, 4, 9, dice.between(1, 2 + 300 // group)])
    spec = xqajit.DecodeSpec(
        dice.pick([8, 24, 64, 64, 72, 80, 128, 128, 8 * dice.between(17, 64), 256]),
        kv_heads * group,
        kv_heads,
        dtype=dice.pick(["fp16", "bf16"]),
        kv_dtype=None if dice.chance(0.5) else dice.pick(EIGHT_BITS),
        page_size=dice.pick([None, 8, 16, 64, 256, 1, 2, 4]),
        beam_width=width,
        rope_style=dice.pick(["none", "none", "neox", "gptj"]),
        max_q_len=most,
        fused_append=dice.chance(0.2),
        draft_mask=width == 1 and most <= 256 and dice.chance(0.3),
        skip_softmax=not pipelined and dice.chance(0.2),
        batch_invariant=dice.chance(0.15),
        out_dtype=dice.pick([None] * 6 + ["fp8", "e5m2"]),
        family=family,
    )
    if dice.chance(0.3):
        spec = replace(spec, v_size=dice.pick([8, 40, 64, 128, 264]))
    if dice.chance(0.35):
        spec = replace(
            spec, **dice.pick([{"page_size": None, "packed_keys": True}, {"page_size": 16 * dice.between(3, 15)}])
        )
    spec = with_fp8_queries(dice, spec) if fp8 else spec
    spec = in_nvfp4(dice, spec) if packed else spec
    spec = replace(spec, rope_tables=spec.rope_style != "none" and seed % 4 == 1)
    options = dice.logit_options(spec.num_q_heads) | {"kv_layout": dice.pick(["NHD", "HND"])}
    if not spec.draft_mask and spec.rope_style == "none" and dice.chance(0.2):
        options["causal"] = False
    else:
        slopes = (dice.rng.random(spec.num_q_heads) / 8).astype(np.float32)
        positional = {"window": dice.between(1, 200), "chunk": dice.between(1, 200), "alibi_slopes": slopes}
        positional["lookahead"] = dice.pick([1, dice.between(0, 100), 2**40])
        options |= {name: value for name, value in positional.items() if dice.chance(0.3)}
    case = build_decode(spec, "drawn", *dice.batch(most, width == 1 and dice.chance(0.4)), seed, **options)
    if spec.rope_style != "none" and dice.chance(0.4):
        leading = case.arguments["q"].shape[:-2]
        end = len(case.arguments["rope"].cos) if spec.rope_tables else 10**7
        case.arguments["positions"] = dice.rng.integers(end, size=leading).astype(dice.pick([np.int32, np.int64]))
    return spec, dice.arch(family), dice.between(1, 5), case


def draw_mla(seed, family, packed=False):
    dice = Dice(seed)
    size, v_size = dice.pick([(576, 512), (576, 512), (576, 512), (320, 256), (48, 32), (328, 264)])
    dtype = dice.pick(["fp16", "bf16", "fp8"])
    spec = xqajit.MlaSpec(
        dice.pick([1, 8, 16, 40, 96, 128]),
        size,
        v_size,
        dtype=dtype,
        kv_dtype=dtype.replace("fp8", "bf16") if dice.chance(0.4) else dice.pick(EIGHT_BITS),
        page_size=dice.pick([8, 16, 64, 128, 1, 48]),
        max_q_len=dice.pick([1, 1, 2, 3]),
        draft_mask=dice.chance(0.3),
        batch_invariant=dice.chance(0.2),
        family=family,
    )
    spec = in_records(dice, spec) if packed else spec
    causal = spec.draft_mask or dice.chance(0.8)
    batch, reach = (
        dice.batch(spec.max_q_len, dice.chance(0.4)),
        {"window": dice.between(1, 200), "chunk": dice.between(1, 200)},
    )
    spec = replace(spec, lookahead=causal and dice.chance(0.2), softcap=dice.chance(0.2))
    options = {name: value for name, value in reach.items() if causal and dice.chance(0.3)}
    case = build_mla(spec, "drawn", *batch, seed, causal=causal, **options)
    return spec, dice.arch(family), dice.between(1, 4), case


def draw_sdpa(seed, family):
    dice = Dice(seed)
    sizes = [1, 7, 20, 64, 130, 300] if family == "scalar" else [8, 40, 64, 128, 192, 256, 384]
    kv_heads, count = dice.between(1, 2), dice.pick([1, 5, dice.between(1, 40), dice.between(40, 200)])
    spec = xqajit.SdpaSpec(
        dice.pick(sizes),
        kv_heads * dice.pick([1, 1, 3]),
        kv_heads,
        v_size=dice.pick([None, dice.pick(sizes)]),
        dtype=dice.pick(["fp16", "bf16"] + ["fp32"] * 3 * (family == "scalar")),
        mask=dice.pick(["none", "boolean", "added", "added_float32"]),
        max_q_len=count,
        family=family,
    )
    options = dice.logit_options(spec.num_q_heads) | {"key_format": dice.pick(["BHSd", "BSHd"])}
    options["causal"] = dice.pick([False, "top_left", "bottom_right"])
    if options["causal"] and dice.chance(0.4):
        options["window"] = dice.between(1, 100)
    length = dice.between(1, 80 if family == "scalar" else 300)
    case = build_sdpa(spec, "drawn", dice.between(1, 2), count, length, seed, **options)
    return spec, dice.arch(family), dice.between(1, 4), case


def draw_sparse(seed, family, packed=False, latent=False):
    dice = Dice(seed)
    dtype = dice.pick(["fp16", "bf16"])
    fields = {
        "dtype": dtype,
        "kv_dtype": dtype if dice.chance(0.5) else dice.pick(EIGHT_BITS),
        "page_size": dice.pick([1, 16, 64, 61]),
        "batch_invariant": dice.chance(0.2),
        "family": family,
    }
    if latent:
        sizes = dice.pick([(576, 512), (576, 512), (512, 512), (320, 256)])
        spec = xqajit.SparseMlaSpec(dice.pick([1, 8, 16, 40, 96, 128]), *sizes, **fields)
        spec, options = in_records(dice, spec) if packed else spec, {}
    else:
        kv_heads, size = dice.between(1, 3), dice.pick([24, 64, 128, 256, 8 * dice.between(17, 64)])
        heads = kv_heads * dice.pick([1, 4, 7, 16, 40, 130])
        spec = xqajit.SparseSpec(size, heads, kv_heads, v_size=dice.pick([None, None, 40, 128]), **fields)
        spec, options = in_nvfp4(dice, spec) if packed else spec, {"kv_layout": dice.pick(["NHD", "HND"])}
    options |= {name: value for name, value in dice.logit_options(spec.num_q_heads).items() if name != "softcap"}
    options |= {"gaps": dice.pick([0, 0.01, 0.5]), "each_head": dice.chance(0.5), "counted": dice.chance(0.3)}
    case = build_sparse(spec, "drawn", dice.batch(1, False)[0], seed, **options)
    return spec, dice.arch(family), dice.between(1, 5), case


def drawn_with_few_heads(seed):
    """DeepSeek's sizes in at most 16 rows, on chips that have room for eight warps."""
    dice = Dice(seed)
    heads, dtype = dice.pick([3, 8, 16, 16]), dice.pick(["fp16", "bf16", "bf16", "fp8"])
    fields = {
        "head_size": dice.pick([576, 576, 512]),
        "dtype": dtype,
        "kv_dtype": ["fp8_ds_mla", dice.pick(EIGHT_BITS), dtype.replace("fp8", "bf16")][seed % 3],
        "page_size": dice.pick([1, 16, 64, 48]),
    }
    if seed % 2:
        spec, options = xqajit.SparseMlaSpec(heads, **fields), {"gaps": dice.pick([0, 0.5]), "counted": True}
        case = build_sparse(spec, "drawn", dice.batch(1, False)[0], seed, **options)
    else:
        spec = xqajit.MlaSpec(heads, max_q_len=16 // heads, draft_mask=heads < 16, prefixes=seed % 8 == 4, **fields)
        batch = sharing_batch(spec.max_q_len, spec.page_size) if spec.prefixes else dice.batch(spec.max_q_len, True)
        case = build_mla(spec, "drawn", *batch, seed)
    return spec, dice.pick(["sm_80", "sm_90a", "sm_100"]), dice.between(1, 4), case


NARROW_AND_SPARSE = [
    partial(draw_sparse, latent=True, packed=True),
    partial(draw_decode, packed=True),
    draw_sparse,
    partial(draw_mla, packed=True),
    partial(draw_sparse, latent=True),
    partial(draw_decode, packed=True),
    partial(draw_sparse, packed=True),
]


def drawn_narrow_or_sparse(seed):
    return NARROW_AND_SPARSE[seed % len(NARROW_AND_SPARSE)](seed, ["wgmma", "mma", "mma"][seed % 3])


def drawn_with_fp8_queries(seed):
    family, arch = [("wgmma", "sm_90a"), ("mma", "sm_89"), ("tcgen05", "sm_100"), ("mma", "sm_120")][seed % 4]
    spec, _, sm_count, case = draw_decode(seed, family, fp8=True)
    return spec, arch, sm_count, case


KINDS = [
    (draw_decode, "mma"),
    (draw_decode, "wgmma"),
    (draw_mla, "mma"),
    (draw_sdpa, "scalar"),
    (draw_decode, "mma"),
    (draw_mla, "wgmma"),
    (draw_sdpa, "mma"),
    (draw_sdpa, "wgmma"),
]


def drawn(seed):
    draw, family = KINDS[seed % len(KINDS)]
    return draw(seed, family)
