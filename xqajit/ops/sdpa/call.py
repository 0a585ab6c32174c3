"""sdpa."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import checks
from xqajit.ops.attention.blocks import Alignment, Mask, Sinks
from xqajit.ops.attention.launch import LONGEST_SEQUENCE, Attention, launch_attention
from xqajit.ops.attention.queries import Queries, log_sum_exp
from xqajit.ops.attention.spec import MOST_QUERIES
from xqajit.ops.kv_cache import swap_axes
from xqajit.ops.sdpa import scalar
from xqajit.ops.sdpa.spec import SdpaSpec
from xqajit.ops.variant import Variant
from xqajit.ops.variant.arguments import bind
from xqajit.runtime.view import View, array, not_an_array


@op_function
def sdpa(
    call: Call,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float | None = None,
    causal: bool | str = False,
    key_format: str = "BHSd",
    softcap: float | None = None,
    window: int | None = None,
    sinks: Array | None = None,
    variant: Variant | None = None,
    variant_args: Sequence[float | Array] | None = None,
    family: str = "auto",
    out: Array | None = None,
    lse: Array | None = None,
    return_lse: bool = False,
    **_: Unpack[Launching],
) -> View | tuple[View, View]:
    """Computes dense attention over whole arrays of float16, bfloat16 or float32.

    Args:
        q, k, v: `[B, Hq, S, D]`, `[B, Hkv, Skv, D]` and `[B, Hkv, Skv, Dv]`.
        mask: Broadcasts to `[B, Hq, S, Skv]`. Booleans are true where a key is seen; numbers are added to the logits.
        causal: "top_left" puts the first query on the first key, and "bottom_right" the last on the last. True is for
            S = Skv, where they agree.
        key_format: "BSHd" for a k of `[B, Skv, Hkv, D]`.
        variant: Its q is the row's index.
        family: "auto", "mma", "wgmma", "tcgen05" or "scalar".
        out: `[B, Hq, S, Dv]`. A row that sees no key gives zeros.

    The other arguments are those of `decode_attention`.
    """
    q = array("q", q, dtypes.FLOATS, ["batch", "heads", "tokens", "size"])
    batch, heads, count, size = q.shape
    tokens_first = checks.choice("key_format", key_format, ("BHSd", "BSHd")) == "BSHd"
    k = array("k", k, [q.dtype], [batch, *(("tokens", "heads") if tokens_first else ("heads", "tokens")), size])
    k = k if tokens_first else swap_axes(k, 1, 2)
    length, kv_heads = k.shape[1:3]
    v = swap_axes(array("v", v, [q.dtype], [batch, kv_heads, length, "size"]), 1, 2)
    if count > MOST_QUERIES or length > LONGEST_SEQUENCE:
        raise InputError(f"q has {count} tokens and k {length}; the limits are {MOST_QUERIES} and {LONGEST_SEQUENCE}")
    alignment, queries = _alignment(causal, count, length), Queries((batch, count), batch, count)
    if window is not None and not alignment:
        raise InputError("window needs the queries' positions, and with causal=False they have none")
    masking = None if mask is None else _mask(mask, queries, q.dtype, (batch, heads, count, length))
    kind = {"bool": "boolean", "float32": "added_float32"}.get(masking.mask.dtype, "added") if masking else "none"
    varied = bind(variant, variant_args)
    spec = SdpaSpec(
        size,
        heads,
        kv_heads,
        v.shape[3],
        q.dtype,
        kind,
        varied.variant,
        varied.types,
        family=family,
    ).for_queries(count)
    spec = call.stand_in(_for_layout(spec, k, v))

    shape = (batch, heads, count, v.shape[3])
    out = call.empty("out", shape, q.dtype) if out is None else array("out", out, [q.dtype], shape, written=True)
    call.allow_in_place(out, q)
    lse = log_sum_exp(call, lse, return_lse, shape[:3])
    attention = Attention(
        queries=queries,
        q=swap_axes(q, 1, 2),
        k=k,
        v=v,
        out=swap_axes(out, 1, 2),
        lse=lse and swap_axes(lse, 1, 2),
        scale=size**-0.5 if scale is None else checks.real("scale", scale),
        causal=alignment is not None,
        window=checks.optional_count("window", window),
        softcap=checks.optional_positive("softcap", softcap),
    )
    top_left, features = alignment == "top_left", [Sinks.of(sinks, heads), masking, varied.block]
    if spec.why_scalar:
        scalar.launch(call, spec, attention, top_left, features)
    else:
        launch_attention(call, spec, attention, [Alignment(top_left=top_left), *features])
    return (out, lse) if lse and return_lse else out


def _alignment(causal: object, count: int, length: int) -> str | None:
    if isinstance(causal, str):
        return checks.choice("causal", causal, ("top_left", "bottom_right"))
    if checks.flag("causal", causal) and count != length:
        raise InputError(
            f"causal=True is ambiguous with {count} queries and {length} keys; say 'top_left' or 'bottom_right'"
        )
    return "top_left" if causal else None


def _mask(mask: object, queries: Queries, dtype: str, full: tuple[int, ...]) -> Mask:
    if not isinstance(mask, View):
        raise not_an_array("mask", mask)
    expanded = mask.strides[-1:] == (0,)
    types = [*dict.fromkeys(("bool", dtype, "float32"))]
    array("mask", replace(mask, shape=(*mask.shape[:-1], 1)) if expanded else mask, types)
    missing = 4 - mask.ndim
    if missing < 0 or any(size not in (1, wanted) for size, wanted in zip(mask.shape, full[missing:], strict=True)):
        raise InputError(f"mask has shape {list(mask.shape)}, which does not broadcast to {list(full)}")
    mask = replace(mask, shape=(1,) * missing + mask.shape, strides=(0,) * missing + mask.strides)
    strides = queries.strides(swap_axes(mask, 1, 2))
    return Mask(mask=mask, mask_strides=strides, mask_length=full[3] if mask.strides[3] else 1)


def _for_layout(spec: SdpaSpec, *arrays: View) -> SdpaSpec:
    crooked = [view.name for view in arrays if view.alignment < 16]
    if spec.why_scalar or not crooked:
        return spec
    if spec.family != "auto":
        raise InputError(f"family={spec.family!r} needs {crooked[0]}'s address and strides to be multiples of 16 bytes")
    return replace(spec, family="scalar")
