"""A model's layers, as they were read."""

from collections.abc import Iterator

import click

from xqajit.cli import output
from xqajit.models import Layer, Model, Recurrence
from xqajit.ops.rope import Rope

_NAMED = ("window", "chunk", "softcap", "top_k", "kv_source", "clip_qkv")
_FLAGS = ("sinks", "alibi_slopes", "qk_norm", "query_scale", "image_spans")


def print_model(source: str, model: Model) -> None:
    facts = [model.family, output.count(len(model.layers), "layer"), model.dtype]
    facts += [f"{name}={value}" for name in ("max_len", "kv_dtype", "image_spans") if (value := getattr(model, name))]
    click.echo(f"{source}: {', '.join(facts)}")
    numbers: dict[Layer, list[int]] = {}
    for number, layer in enumerate(model.layers):
        numbers.setdefault(layer, []).append(number)
    header = ["kind", "heads", "size", "scale", "rope", "more", "layers"]
    output.print_table(header, ([*_cells(layer), _ranges(own)] for layer, own in numbers.items()))
    click.echo()


def _cells(layer: Layer) -> list[str | None]:
    if layer.kind == "external":
        return [layer.kind, *[None] * 4, _recurrence(layer.recurrence) if layer.recurrence else None]
    return [
        layer.kind,
        f"{layer.num_q_heads}/{layer.num_kv_heads}",
        f"{layer.head_size}/{layer.v_size}" if layer.v_size else str(layer.head_size),
        None if layer.scale is None else f"{layer.scale:.4g}",
        _rope(layer.rope) if layer.rope else None,
        " ".join(_more(layer)) or None,
    ]


def _rope(rope: Rope) -> str:
    scaling = rope.scaling or {}
    words = [rope.style, str(rope.rotary_dim), f"theta={rope.theta:.10g}"]
    if (kind := scaling.get("rope_type", "default")) != "default":
        words.append(f"{kind}*{scaling['factor']:g}" if scaling.get("factor") else kind)
    if rope.axes:
        words.append("axes=" + "/".join(str(list(rope.axes).count(axis)) for axis in range(3)))
    return " ".join(words)


def _more(layer: Layer) -> Iterator[str]:
    yield from (f"{name}={value}" for name in _NAMED if (value := getattr(layer, name)) is not None)
    if layer.indexer:
        yield f"indexer={layer.indexer.num_heads}x{layer.indexer.head_size}"
    yield from (name for name in _FLAGS if getattr(layer, name))
    if not layer.causal:
        yield "causal=False"
    if layer.recurrence and layer.kind != "rwkv6":
        yield _recurrence(layer.recurrence)


def _recurrence(recurrence: Recurrence) -> str:
    heads, sizes = (
        f"{recurrence.num_heads}/{recurrence.num_key_heads}",
        f"{recurrence.key_size}x{recurrence.value_size}",
    )
    return " ".join(
        [recurrence.op, heads, sizes, *["by_channel"] * recurrence.by_channel, f"conv={recurrence.conv_width}"]
    )


def _ranges(numbers: list[int]) -> str:
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
