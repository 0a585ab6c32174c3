"""How a cache's elements are encoded."""

from dataclasses import dataclass, replace

from xqajit import dtypes
from xqajit.errors import SpecError

RECORDS, NVFP4 = "fp8_ds_mla", "nvfp4"
RECORD_BYTES, RECORD_LATENT, RECORD_GROUP, RECORD_ROTARY = 656, 512, 128, 64
NVFP4_BLOCK = 16


@dataclass(frozen=True)
class CacheFormat:
    dtype: str  # as specs name it
    template: str  # a folder in templates/attention/formats
    element: str  # the type of a stored number
    bits: int
    operand: str  # the type that the tensor cores multiply
    scaled: bool = False  # real = stored × scale
    block_size: int | None = None  # the elements that share a scale, in an array beside the cache
    other_types: tuple[str, ...] = ()  # that it holds

    @property
    def needs_widening(self) -> bool:
        return self.operand != self.dtype

    @property
    def types(self) -> tuple[str, ...]:
        return self.element, *self.other_types

    def row_bytes(self, size: int) -> int:
        return size * self.bits // 8

    def token_bytes(self, size: int) -> int:
        """Returns the bytes of one head of a token, with its block scales."""
        return self.row_bytes(size) + (size // self.block_size if self.block_size else 0)

    def row_alignment(self, size: int) -> int:
        """Returns a row's alignment: 16 bytes, or 8 for an 8-bit head that is not a multiple of 16."""
        return 8 if self.row_bytes(size) % 16 == 8 else 16

    def for_model(self, _dtype: str) -> "CacheFormat":
        return self

    def check_head(self, name: str, size: int) -> None:
        if self.block_size and size % (step := 4 * self.block_size):
            raise SpecError(f"{name}={size} must be a multiple of {step} for kv_dtype={self.dtype!r}")


class Records(CacheFormat):
    def row_bytes(self, _size: int) -> int:
        return RECORD_BYTES

    def for_model(self, dtype: str) -> CacheFormat:
        """A record's scales may be anything, so it widens to the model's own type."""
        return replace(self, operand=dtype)

    def check_head(self, name: str, size: int) -> None:
        if size not in (sizes := (RECORD_LATENT + RECORD_ROTARY, RECORD_LATENT)):
            raise SpecError(f"{name}={size} must be {sizes[0]} or {sizes[1]} for kv_dtype={self.dtype!r}")


def plain(dtype: str) -> CacheFormat:
    return CacheFormat(dtype, "plain", dtype, 8 * dtypes.itemsize(dtype), operand=dtype)


FORMATS = {
    **{dtype: plain(dtype) for dtype in dtypes.HALVES},
    # Widening to bfloat16 would cost four times as much.
    **{dtype: CacheFormat(dtype, "one_byte", dtype, 8, "float16", scaled=True) for dtype in dtypes.QUANTIZED},
    RECORDS: Records(RECORDS, "records", "float8_e4m3", 8, "bfloat16", other_types=("bfloat16",)),
    NVFP4: CacheFormat(NVFP4, "nvfp4", "e2m1", 4, "float16", True, NVFP4_BLOCK, other_types=("float8_e4m3",)),
}
