"""The cache type that a quantised checkpoint declares."""

from collections.abc import Iterator, Mapping
from typing import Any

from xqajit import dtypes

# ModelOpt's file, and that of the scales which AMMO and Quark export.
FILES = ("hf_quant_config.json", "kv_cache_scales.json")
_SECTIONS = ("quantization_config", "compression_config", "quantization")
_NAMING_KEYS = ("kv_cache_quant_algo", "kv_cache_dtype", "static_kv_dtype", "static_attention_dtype")
_UNQUANTIZED = ("", "none", "null", "false", "auto", "no_quant", *dtypes.FLOATS)


def declared_kv_dtype(*documents: Mapping[str, Any]) -> str | None:
    """Returns the cache type of the first declaration.

    A type that no kernel stores keeps the checkpoint's name for it.
    """
    names = (dtypes.name_of(each) for document in documents for each in _declarations(document) if each)
    return next((name for name in names if name not in _UNQUANTIZED), None)


def _declarations(section: Mapping[str, Any]) -> Iterator[Any]:
    for key in _SECTIONS:
        if inner := _part(section, key):
            yield from _declarations(inner)
    yield _of_scheme(section.get("kv_cache_scheme"))
    yield from map(section.get, _NAMING_KEYS)
    yield _part(section, "kv_cache").get("dtype")
    yield from _of_quark(section)


def _of_scheme(scheme: Any) -> Any:
    """compressed-tensors and ModelOpt describe the number. AutoFP8 only says when its scales are found."""
    if not isinstance(scheme, Mapping):
        return "fp8" if scheme in ("static", "dynamic") else scheme
    if not scheme:
        return None
    # compressed-tensors' defaults
    number, bits = str(scheme.get("type", "int")).lower(), str(scheme.get("num_bits", 8)).removesuffix(".0")
    if (number, bits) == ("float", "4") and scheme.get("group_size") in (None, 16):
        return "nvfp4"
    return number + bits


def _of_quark(section: Mapping[str, Any]) -> Iterator[Any]:
    """The cache has the type of the key and value projections' outputs."""
    layers = [*_part(section, "kv_cache_quant_config").values()]
    if _part(section, "export").get("kv_cache_group"):
        by_pattern = _part(section, "layer_quant_config")
        layers += [layer for pattern, layer in by_pattern.items() if str(pattern).endswith(("k_proj", "v_proj"))]
    return (_part(layer, "output_tensors").get("dtype") for layer in layers)


def _part(section: Any, key: str) -> Mapping[str, Any]:
    inner = section.get(key) if isinstance(section, Mapping) else None
    return inner if isinstance(inner, Mapping) else {}
