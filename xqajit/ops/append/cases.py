import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xqajit import dtypes
from xqajit.ops.append import reference
from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec
from xqajit.ops.attention import samples
from xqajit.ops.cache_formats import FORMATS, RECORDS
from xqajit.ops.cases import TOLERANCE, Case, poison, relative_error
from xqajit.ops.rope import Rope
from xqajit.ops.rope.cases import over_axes
from xqajit.ops.rope.reference import rotate
from xqajit.ops.samples import normal

_PAGES, _PAGE_SIZE = 3, 4
_SLOTS = np.array([5, -1, 11, 12, 0, 2**31 - 1, 6])
_INSIDE = (_SLOTS >= 0) & (_SLOTS < _PAGES * _PAGE_SIZE)
_SCALE = 1 / 32


def kv_cases(spec: AppendSpec) -> Iterator[Case]:
    yield _kv_case("NHD, slots outside the cache", spec, "NHD", heads=5, rotary_dim=spec.head_size, aligned=True)
    yield _kv_case("HND, unaligned tokens", spec, "HND", heads=2, rotary_dim=6, aligned=False)


def mla_cases(spec: AppendMlaSpec) -> Iterator[Case]:
    yield _mla_case("512 + 64, slots outside the cache", spec, 512, 64, aligned=True)
    sizes = (512, 64) if spec.kv_dtype == RECORDS else (100, 28)
    yield _mla_case("{} + {}, unaligned tokens".format(*sizes), spec, *sizes, aligned=False)


def _kv_case(name: str, spec: AppendSpec, layout: str, heads: int, rotary_dim: int, aligned: bool) -> Case:
    rng, stored, size = np.random.default_rng(0), spec.kv_dtype or spec.dtype, spec.head_size
    sizes = {"k": size, "v": spec.v_size or size}
    k, v = (normal(rng, (len(_SLOTS), heads, width), spec.dtype, aligned=aligned) for width in sizes.values())
    axes = (0, 2, 1, 3) if layout == "HND" else (0, 1, 2, 3)
    arguments: dict[str, Any] = {"k": k, "v": v, "slots": _SLOTS, "kv_layout": layout}
    for side, width in sizes.items():
        arguments |= _empty(side, np.take((_PAGES, _PAGE_SIZE, heads, width), axes).tolist(), stored)
    empty = {side: samples.held(arguments, side).transpose(axes).copy() for side in sizes}
    if FORMATS[stored].scaled:
        arguments |= {"k_scale": np.linspace(_SCALE, 1.5 * _SCALE, heads, dtype=np.float32), "v_scale": _SCALE}
    new = {"k": k, "v": v}
    if spec.rope_style != "none":
        rope, positions = Rope(rotary_dim, style=spec.rope_style), rng.integers(10**7, size=len(_SLOTS))
        rope, positions = over_axes(rope, positions, spec.mrope)
        arguments |= {"rope": rope, "positions": positions}
        new["k"] = rotate(k, positions, rope)

    def error(_: None, after: dict[str, Any]) -> float:
        return max(
            _error(samples.held(after, name).transpose(axes), empty[name], x, arguments.get(f"{name}_scale", 1.0))
            for name, x in new.items()
        )

    return Case(
        name,
        arguments,
        error,
        TOLERANCE[stored],
        sum(x[_INSIDE].nbytes + FORMATS[stored].token_bytes(x[_INSIDE].size) for x in (k, v)),
    )


def _mla_case(name: str, spec: AppendMlaSpec, latent_size: int, rope_size: int, aligned: bool) -> Case:
    stored, size = spec.kv_dtype or spec.dtype, latent_size + rope_size
    x = normal(np.random.default_rng(0), (len(_SLOTS), size), spec.dtype, aligned=aligned)
    cache, scale = _empty("kv", (_PAGES, _PAGE_SIZE, size), stored), _SCALE if FORMATS[stored].scaled else 1.0
    empty = samples.held(cache, "kv").copy()
    parts = {"latent": x[:, :latent_size], "k_rope": x[:, latent_size:]}
    return Case(
        name,
        parts | cache | {"slots": _SLOTS.astype(np.int32), "kv_scale": scale},
        lambda _, after: _error(samples.held(after, "kv"), empty, x, scale),
        TOLERANCE[stored],
        x[_INSIDE].nbytes + int(_INSIDE.sum()) * FORMATS[stored].row_bytes(size),
    )


def _empty(side: str, shape: Sequence[int], stored: str) -> dict[str, Any]:
    return samples.stored(side, poison(tuple(shape), dtypes.NUMPY.get(stored, np.dtype(np.float32))), stored)


def _error(cache: np.ndarray, before: np.ndarray, new: np.ndarray, scale: Any) -> float:
    """Measures the error over the written slots alone, since an int8 cache's poison would swamp it.

    The others must be as they were.
    """
    written = np.isin(np.arange(_PAGES * _PAGE_SIZE), _SLOTS).reshape(_PAGES, _PAGE_SIZE)
    if cache[~written].tobytes() != before[~written].tobytes():
        return math.inf
    return relative_error(cache[written], reference.appended(before, new, _SLOTS, scale)[written])
