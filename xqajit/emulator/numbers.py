"""PTX's types, literals and rounding. Arithmetic is done in float64 and rounded here to the result's type."""

from functools import cache, lru_cache

import ml_dtypes
import numpy as np

from .faults import Unsupported

FLOATS: dict[str, np.dtype] = {
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
UNSIGNED: dict[int, np.dtype] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
INTEGERS: dict[str, np.dtype] = {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}") for letter, kind in ("bu", "uu", "si") for size in UNSIGNED
}
PAIRS: dict[str, np.dtype] = {
    f"{name}x2": UNSIGNED[2 * each.itemsize] for name, each in FLOATS.items() if name != "f64"
}
TYPES: dict[str, np.dtype] = {
    **INTEGERS,
    **FLOATS,
    **PAIRS,
    "e2m1x2": UNSIGNED[1],
    "tf32": np.dtype(np.float32),
    "pred": np.dtype(bool),
    "b128": np.dtype("V16"),
}
ROUNDINGS = ("rn", "rz", "rm", "rp")


def element_type(name: str) -> np.dtype:
    """Returns the type of a float, or of each half of a packed pair."""
    if name.removesuffix("x2") not in FLOATS:
        raise Unsupported(f"the type .{name} here")
    return FLOATS[name.removesuffix("x2")]


@lru_cache(maxsize=4096)
def literal_bits(text: str, dtype: np.dtype) -> int:
    """Returns the bit pattern of a literal, as an operand of the given type."""
    try:
        prefix = text[:2].lower()
        if prefix in ("0f", "0d"):
            bits, size = int(text[2:], 16), 4 if prefix == "0f" else 8
            if size == dtype.itemsize:
                return bits
            value = float(np.array(bits, UNSIGNED[size]).view(f"f{size}"))
        elif "." in text or (dtype.kind == "f" and prefix != "0x"):
            value = float(text)
        else:
            digits = text.rstrip("U")
            number = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
            return int(number != 0) if dtype.kind == "b" else number % (1 << 8 * dtype.itemsize)
    except ValueError:
        raise Unsupported(f"the operand `{text}`") from None
    return int(np.array(value).astype(dtype).view(UNSIGNED[dtype.itemsize]))


@cache
def widening_table(dtype: np.dtype) -> np.ndarray:
    """Returns every value of an 8- or 16-bit float type, in float64, by bit pattern."""
    return np.arange(1 << 8 * dtype.itemsize, dtype=UNSIGNED[dtype.itemsize]).view(dtype).astype(np.float64)


def narrow(exact: np.ndarray, dtype: np.dtype, rounding: str = "rn") -> np.ndarray:
    """Rounds to a float type. A NaN becomes the hardware's own, with all bits but the sign set."""
    result = exact.astype(dtype)
    bits = result.view(UNSIGNED[dtype.itemsize])
    if rounding != "rn":
        nearest, wanted = np.abs(result.astype(np.float64)), np.abs(exact)
        outward = np.zeros(exact.shape, bool) if rounding == "rz" else np.signbit(exact) == (rounding == "rm")
        bits += outward & (nearest < wanted)
        bits -= ~outward & (nearest > wanted)
    bits[exact != exact] = (1 << 8 * dtype.itemsize - 1) - 1
    return result


@cache
def smallest_normal(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


@cache
def largest_finite(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def flush_subnormals(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Zeroes, keeping the sign, the values that are subnormal in `dtype`."""
    return values * (np.abs(values) >= smallest_normal(dtype))


def saturate(values: np.ndarray) -> np.ndarray:
    """Clamps to [0, 1], with NaN going to 0."""
    return np.where(values > 0, np.minimum(values, 1), 0)
