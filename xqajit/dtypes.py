"""Element types: one name for each, whatever the library or the spelling."""

import ml_dtypes
import numpy as np

from xqajit.errors import Error, SpecError

NUMPY: dict[str, np.dtype] = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
    "float8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
    "int16": np.dtype(np.int16),
    "uint16": np.dtype(np.uint16),
    "int32": np.dtype(np.int32),
    "uint32": np.dtype(np.uint32),
    "int64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
}
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
FP8 = ("float8_e4m3", "float8_e5m2")
QUANTIZED = (*FP8, "int8")
QUERIES = (*HALVES, "float8_e4m3")

# The types of templates/common/numbers.cuh.
CUDA = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float8_e4m3": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "i8",
    "e2m1": "e2m1x2",
}

_NAMES = {dtype: name for name, dtype in NUMPY.items()}
_SPELLINGS = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float"),
    "float8_e4m3": ("fp8", "float8", "e4m3", "fp8_e4m3", "fp8e4m3", "float8_e4m3fn"),
    "float8_e5m2": ("e5m2", "fp8_e5m2", "fp8e5m2"),
    "int8": ("i8", "s8"),
}
_ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases}


def itemsize(name: str) -> int:
    return NUMPY[name].itemsize


def in_16_bits(name: str) -> str:
    """Returns the 16-bit type that goes with queries of this type: their own, or bfloat16 for fp8."""
    return "bfloat16" if name in FP8 else name


def name_of(dtype: object) -> str:
    """Returns our name for a NumPy or torch type or a spelling. One that we lack keeps a name of its own."""
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype)
    if isinstance(dtype, np.dtype):
        # The prefix keeps ml_dtypes.float8_e4m3, which has infinities, apart from our float8_e4m3.
        return _NAMES.get(dtype) or f"numpy.{dtype}"
    text = str(dtype).lower().removeprefix("torch.")
    return _ALIASES.get(text, text)


def parse(field: str, value: object, allowed: tuple[str, ...], error: type[Error] = SpecError) -> str:
    name = name_of(value)
    if name not in allowed:
        raise error(f"{field}={value!r} is not supported; use one of {', '.join(allowed)}")
    return name
