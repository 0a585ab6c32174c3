"""Attention as exporters spell it out, and the one node that replaces it."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import pattern

from xqajit.integrations.onnx.facts import Dim, before_repeating, dims, inputs_of, same, scalar

TYPES = {ir.DataType.FLOAT16: "float16", ir.DataType.BFLOAT16: "bfloat16", ir.DataType.FLOAT: "float32"}
_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]
_FLOAT32 = np.finfo(np.float32)


def _scaled(op: Any, value: Any, name: str) -> Any:
    """`value`, or it times or over something. Whether that is a constant scalar is decided later."""
    times, over = pattern.Var(f"{name}_times"), pattern.Var(f"{name}_over")
    return pattern.OrValue([op.Mul(value, times), op.Mul(times, value), op.Div(value, over), value])


def _attention(op: Any, q: Any, k: Any, v: Any, mask: Any, filler: Any) -> Any:
    flat = op.Reshape(k, pattern.ANY_VALUE, _allow_other_attributes=True, _outputs=["flat"])
    transposed = pattern.OrValue(
        [
            op.Transpose(k, perm=[0, 1, 3, 2]),
            op.Transpose(k, perm=[0, 2, 3, 1], _outputs=["from_tokens_first"]),
            op.Reshape(op.Transpose(flat, perm=[0, 2, 1]), pattern.ANY_VALUE, _outputs=["unflattened"]),
        ]
    )
    scores = _scaled(op, op.MatMul(_scaled(op, q, "q"), _scaled(op, transposed, "k")), "scores")
    masked = pattern.OrValue([op.Add(scores, mask), op.Add(mask, scores), scores])
    # transformers takes a 16-bit model's softmax in float32, as Attention does.
    softmax = op.Softmax(pattern.OrValue([op.Cast(masked), masked]), _outputs=["softmax"])
    weights = pattern.OrValue([op.Cast(softmax), op.Cast(op.Cast(softmax, to=ir.DataType.FLOAT.value)), softmax])
    # torch clears the NaNs of a row that sees nothing, as Attention does.
    return op.MatMul(pattern.OrValue([op.Where(op.IsNaN(weights), filler, weights), weights]), v)


def _replacement(op: Any, q: ir.Value, k: ir.Value, v: ir.Value, mask: ir.Value | None, **found: Any) -> Any:
    """None leaves a near miss alone."""
    if scalar(q) is not None and found.get("q_times") is not None:
        q, found["q_times"] = found["q_times"], q
    scale, q_dims, k_dims, v_dims = _scale(found), dims(q, 4), _key_dims(k, **found), dims(v, 4)
    if scale is None or not (q_dims and k_dims and v_dims) or not _is_plain_softmax(q, v, **found):
        return None
    batch, heads, tokens, _ = k_dims
    # MatMul broadcasts any leading axis, and Attention only a single KV head.
    heads_fit = same(q_dims[:2], (batch, heads)) or (same(q_dims[:1], [batch]) and heads == 1)
    if not heads_fit or not same(v_dims[:2], (batch, heads)) or (mask is not None and not _fits(mask, q_dims)):
        return None
    if mask is not None and not _keeps_key_count(mask, tokens, v_dims[2]):
        return None

    k, scale = _without_scale(k, scale)
    grouped_k, grouped_v = before_repeating(k, k_dims), before_repeating(v, v_dims)
    if found.get("from_tokens_first") is not None:
        k = op.Transpose(k, perm=_SWAP_HEADS_AND_TOKENS)
    elif grouped_k and grouped_v and same((dims(grouped_k) or ())[:2], (dims(grouped_v) or ())[:2]):
        k, v = grouped_k, grouped_v
    elif not dims(k, 4):
        k = op.Reshape(k, op.Concat(op.Shape(v, end=3), op.Shape(k, start=-1), axis=0), allowzero=1)
    if mask is None:
        return op.Attention(q, k, v, scale=scale)
    mask_dims = dims(mask) or ()
    if len(mask_dims) < 2 or not same(mask_dims[-1:], [tokens]):  # Attention pads a short mask, where Add repeats it
        mask = op.Expand(mask, op.Concat(op.Constant(value_ints=[1]), op.Shape(v, start=2, end=3), axis=0))
    return op.Attention(q, k, v, mask, scale=scale)


def _key_dims(k: ir.Value, **found: Any) -> tuple[Dim, ...] | None:
    """[B, H, S, D], if the matched nodes do no more than turn that into [B, H, D, S]."""
    own = dims(k, 4)
    if found.get("from_tokens_first") is not None:
        return own and tuple(own[axis] for axis in _SWAP_HEADS_AND_TOKENS)
    if found.get("flat") is None:
        return own
    if not (result := dims(found["unflattened"], 4)):
        return None
    whole = (*result[:2], result[3], result[2])
    # An optimiser joins the first Reshape with an earlier one, so k may have other leading axes.
    keeps_matrices = all(same((dims(value) or ())[-2:], whole[2:]) for value in (k, found["flat"]))
    return whole if keeps_matrices and (own is None or same(own, whole)) else None


def _scale(found: dict[str, Any]) -> float | None:
    scale = 1.0
    for name, value in found.items():
        if value is not None and name.endswith(("_times", "_over")):
            factor = scalar(value)
            if not factor:
                return None
            scale *= factor if name.endswith("_times") else 1 / factor
    return scale if _is_usable(scale) else None


def _is_usable(scale: float) -> bool:
    """Attention holds its scale in float32, and is defined by the scale's square root."""
    return math.isfinite(scale) and float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max)


def _without_scale(k: ir.Value, scale: float) -> tuple[ir.Value, float]:
    """Folds in a scale that comes before the key's transposition."""
    for op_type, power, order in ("Mul", 1, 1), ("Mul", 1, -1), ("Div", -1, 1):
        unscaled, constant = inputs_of(k, op_type)[::order] or (None, None)
        if (factor := scalar(constant)) and unscaled is not None and same(dims(unscaled), dims(k)):
            return (unscaled, scale * factor**power) if _is_usable(scale * factor**power) else (k, scale)
    return k, scale


def _is_plain_softmax(q: ir.Value, v: ir.Value, softmax: ir.Value, filler: ir.Value | None, **_: Any) -> bool:
    node = softmax.producer()
    over_keys = node is not None and node.attributes.get_int("axis", -1) in (-1, 3)
    precise = q.dtype in TYPES and v.dtype == q.dtype and softmax.dtype in (q.dtype, ir.DataType.FLOAT)
    return over_keys and precise and (filler is None or scalar(filler) == 0)


def _fits(mask: ir.Value, q_dims: tuple[Dim, ...]) -> bool:
    """Whether adding the mask cannot enlarge the scores."""
    mask_dims = dims(mask)
    if mask_dims is None or len(mask_dims) > 4:
        return False
    pairs = zip(reversed(mask_dims[:-1]), reversed(q_dims[:-1]), strict=False)
    return all(own == 1 or same([own], [size]) or (isinstance(size, int) and size > 1) for own, size in pairs)


def _keeps_key_count(mask: ir.Value, keys: Dim, values: Dim) -> bool:
    """Add would repeat a single key's scores along a longer mask, for as many values."""
    width = (dims(mask) or (1,))[-1]
    return width == 1 or (isinstance(keys, int) and keys > 1) or same([keys], [width]) or same([keys], [values])


def _inputs_survive(context: Any, q: ir.Value, k: ir.Value, v: ir.Value, mask: ir.Value | None, **_: Any) -> bool:
    """The rewriter refuses an intermediate that is used outside the pattern, but not one that is also its input."""
    return not any(value.producer() in context.nodes for value in (q, k, v, mask) if value is not None)


def rules() -> pattern.RewriteRuleSet:
    return pattern.RewriteRuleSet([pattern.RewriteRule(_attention, _replacement, _inputs_survive)])
