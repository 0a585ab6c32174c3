"""An Attention node's attributes as arguments of `sdpa`. What that cannot do is refused by name."""

from collections.abc import Mapping
from typing import Any

from onnx import TensorProto

from xqajit.errors import SpecError

_KNOWN = {
    *("scale", "softcap", "is_causal", "q_num_heads", "kv_num_heads"),
    *("softmax_precision", "qk_matmul_output_mode", "left_window_size", "right_window_size"),
}


def sdpa_options(attributes: Mapping[str, Any], *, wants_scores: bool) -> dict[str, Any]:
    """`causal` is a bool here, since its alignment depends on the past keys."""
    given = {name: value for name, value in attributes.items() if value is not None}
    left, right = int(given.get("left_window_size", -1)), int(given.get("right_window_size", -1))
    causal = bool(given.get("is_causal")) or right == 0
    lacking = {
        "the output qk_matmul_output, since the scores are never stored": wants_scores,
        "softmax_precision=DOUBLE": given.get("softmax_precision") == TensorProto.DOUBLE,
        f"left_window_size={left} without is_causal": left != -1 and not causal,
        f"right_window_size={right} without is_causal": right != -1 and not causal,
        **{f"the attribute {name}": True for name in given if name not in _KNOWN},
    }
    if refused := [feature for feature, is_used in lacking.items() if is_used]:
        raise SpecError(f"xqajit cannot run Attention with {refused[0]}")
    return {
        "scale": float(given["scale"]) if "scale" in given else None,
        "softcap": float(given.get("softcap", 0)) or None,
        "causal": causal,
        "window": None if left == -1 else left + 1,
    }


def head_count(attributes: Mapping[str, Any], name: str, width: int) -> int:
    """Returns the number of heads of a 3-D input, whose last axis holds them all."""
    count = attributes.get(name)
    if not count or count < 0 or width % count:
        raise SpecError(f"Attention has {name}={count}, which must divide its 3-D input's width of {width}")
    return int(count)
