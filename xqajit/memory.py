"""What a launch is told about memory: the arrays that a kernel may touch, and its tensor maps."""

from dataclasses import dataclass

from xqajit.errors import InputError


@dataclass(frozen=True)
class Buffer:
    """A strided host array, used in place: its address serves as the device pointer."""

    name: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    writable: bool
    initialized: bool = True  # if False, the launch may read only what it wrote


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, with no interleave, unit element strides and zero fill."""

    address: int
    itemsize: int
    dims: tuple[int, ...]  # innermost first
    strides: tuple[int, ...]  # in bytes, for every axis but the innermost
    box: tuple[int, ...]
    swizzle: int  # the span in bytes, or 0

    @property
    def span(self) -> int:
        """Returns the bytes from its first element to the end of its last."""
        steps = zip(self.dims, (self.itemsize, *self.strides), strict=True)
        return self.itemsize + sum((size - 1) * stride for size, stride in steps)

    def check(self) -> None:
        """Raises InputError if the driver would refuse this map."""
        rank = len(self.dims)
        self._require(1 <= rank <= 5, "the rank must be 1 to 5")
        self._require(len(self.box) == rank, "the box must have one size per dimension")
        self._require(len(self.strides) == rank - 1, "there must be one stride fewer than dimensions")
        self._require(self.itemsize in (1, 2, 4, 8), "the item size must be 1, 2, 4 or 8 bytes")
        self._require(self.swizzle in (0, 32, 64, 128), "the swizzle must be 0, 32, 64 or 128")
        self._require(self.address > 0 and self.address % 16 == 0, "the address must be non-null and 16-byte aligned")
        self._require(all(1 <= size <= 2**32 for size in self.dims), "each dimension must be 1 to 2**32")
        self._require(all(stride % 16 == 0 for stride in self.strides), "each stride must be a multiple of 16 bytes")
        self._require(all(0 <= stride < 2**40 for stride in self.strides), "each stride must be 0 to 2**40 - 1")
        self._require(all(1 <= size <= 256 for size in self.box), "each box size must be 1 to 256")
        row_bytes = self.box[0] * self.itemsize
        self._require(row_bytes % 16 == 0, "the box's inner size must be a multiple of 16 bytes")
        self._require(not self.swizzle or row_bytes <= self.swizzle, "the box's inner size must fit the swizzle span")

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"invalid tensor map: {rule}; got {self}")
