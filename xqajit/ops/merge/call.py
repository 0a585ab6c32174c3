import math
from collections.abc import Sequence
from itertools import product
from typing import Unpack

from xqajit import dtypes
from xqajit.errors import InputError
from xqajit.jit.call import Call
from xqajit.jit.function import Array, Launching, op_function
from xqajit.ops import runs
from xqajit.ops.merge.plan import AXES, PARTS, RUNS, THREADS, Parts, Results
from xqajit.ops.merge.spec import MergeSpec
from xqajit.runtime.view import View, array


@op_function
def merge_states(
    call: Call, outs: Sequence[Array], lses: Sequence[Array], out: Array | None = None, **_: Unpack[Launching]
) -> tuple[View, View]:
    """Joins attention results over disjoint keys, `outs[i] [..., D]` with float32 `lses[i] [...]`, into `(out, lse)`.

    A part adds nothing where its lse is -inf, or +inf with an out of zeros. `out` may be one of `outs`.
    """
    outs, lses = _checked_parts(outs, lses)
    shape, dtype = outs[0].shape, outs[0].dtype
    out = call.empty("out", shape, dtype) if out is None else array("out", out, [dtype], shape, written=True)
    call.allow_in_place(out, *outs)
    starts = range(0, len(outs), PARTS)
    partial = call.empty("partial", shape, "float32") if len(starts) > 1 else None
    # A launch's threads read the lse of the one before while they write their own, so two arrays take turns.
    results = [call.empty("lse", shape[:-1], "float32") for _ in starts[:2]]
    lse = None
    for turn, start in enumerate(starts):
        into = Results(
            out=out if start == starts[-1] else None, lse=results[turn % 2], partial=partial, earlier_lse=lse
        )
        _launch(call, outs[start : start + PARTS], lses[start : start + PARTS], into)
        lse = into.lse
    return out, results[(len(starts) - 1) % 2]


def _listed(name: str, parts: object) -> tuple[object, ...]:
    if not isinstance(parts, tuple) or not parts:
        raise InputError(f"{name}={parts!r} must be a list of arrays, one for each part")
    return parts


def _checked_parts(outs: object, lses: object) -> tuple[list[View], list[View]]:
    outs, lses = _listed("outs", outs), _listed("lses", lses)
    if len(outs) != len(lses):
        raise InputError(f"outs has {len(outs)} parts and lses has {len(lses)}; each part needs both")
    first = array("outs[0]", outs[0], dtypes.FLOATS)
    if not first.ndim:
        raise InputError("outs[0] has shape []; it must be [..., head_size]")
    return (
        [array(f"outs[{part}]", view, [first.dtype], first.shape) for part, view in enumerate(outs)],
        # Some libraries give the heads first.
        [array(f"lses[{i}]", view, ["float32"], first.shape[:-1], any_strides=True) for i, view in enumerate(lses)],
    )


def _joined_axes(shape: Sequence[int], views: Sequence[View]) -> list[tuple[int, int]]:
    """Returns (size, the axis whose stride it has), fastest first, with neighbours joined where all arrays
    step evenly.
    """
    joined: list[tuple[int, int]] = []
    for axis in reversed([axis for axis, size in enumerate(shape) if size != 1]):
        size, inner = joined[-1] if joined else (0, 0)
        if joined and all(view.strides[axis] == size * view.strides[inner] for view in views):
            joined[-1] = size * shape[axis], inner
        else:
            joined.append((shape[axis], axis))
    return joined


def _launch(call: Call, outs: list[View], lses: list[View], into: Results) -> None:
    out, lse, size, dtype = into.out, into.lse, outs[0].shape[-1], outs[0].dtype
    axes = _joined_axes(lse.shape, [*outs, *lses, lse, out or lse])
    inner, outer = axes[:AXES], axes[AXES:]
    wide = runs.are_wide(*outs, out)
    columns = max(1, runs.ceil_div(size, RUNS * (runs.width(dtype) if wide else 1)))
    rows = runs.countable(outs[0], math.prod(size for size, _ in inner))

    def layouts(views: Sequence[View], place: Sequence[int]) -> list[int]:
        numbers: list[int] = []
        for view in views:
            numbers += [view.strides[axis] for _, axis in inner] + [0] * (AXES - len(inner))
            numbers.append(sum(at * view.strides[axis] for at, (_, axis) in zip(place, outer, strict=True)))
        return numbers

    for place in product(*(range(size) for size, _ in outer)):
        parts = Parts(
            outs=outs,
            lses=lses,
            out_layouts=layouts(outs, place),
            lse_layouts=layouts(lses, place),
            out_layout=layouts([out or lse], place),
            lse_layout=layouts([lse], place),
            sizes=[size for size, _ in inner],
            axes=len(inner),
            rows=rows,
            size=size,
            columns=columns,
            parts=len(outs),
            wide=wide,
        )
        grid = runs.ceil_div(rows, max(1, THREADS // columns)), runs.ceil_div(columns, THREADS)
        call.launch(MergeSpec(dtype), grid, [parts, into], [lse, out or into.partial])
