"""Says how `index_scores` divides its work within a persistent block, of which each SM has one."""

import math
from dataclasses import dataclass, replace

from xqajit import dtypes
from xqajit.errors import SpecError
from xqajit.jit.arch import Arch
from xqajit.ops.indexer.index_cache import packed_alignment
from xqajit.ops.indexer.spec import IndexScoresSpec
from xqajit.ops.runs import round_up

WARP_KEYS, TILE_KEYS = 32, 128
FINDINGS_BYTES = 256  # The survey keeps its findings in this much shared memory.
_PANEL_BYTES = 128
_MOST_QUERIES = 16
_BARRIER_BYTES = 64  # A warpgroup needs these for its buffers in tensor memory.
_MOST_KEY_REGISTERS_OF_THREE = 64  # This limit holds in a block of three warpgroups.


@dataclass(frozen=True)
class Tiling:
    spec: IndexScoresSpec
    arch: Arch
    warpgroups: int
    queries: int = 1  # A block holds this many, and multiplies them with each key that it loads.

    item_keys = 4 * TILE_KEYS  # Staging an item's queries takes about as long as so many keys.
    tensor_columns = 512

    @property
    def family(self) -> str:
        return "tcgen05" if self.arch.has_tcgen05 else "wgmma" if self.arch.has_wgmma else "mma"

    @property
    def layout(self) -> str:
        """Says where keys and products lie, and names a file in templates/indexer/scores."""
        return "tensor_memory" if self.family == "tcgen05" else "fragments"

    @property
    def operand(self) -> str:
        """The tensor cores multiply this type."""
        spec = self.spec
        if not spec.is_packed:
            return str(spec.kv_dtype)
        multiplies_fp8 = self.family != "mma" or self.arch.has_fp8_mma
        both_fit = spec.dtype == spec.kv_dtype and multiplies_fp8 and spec.head_size % 32 == 0
        return spec.dtype if both_fit else "float16"

    @property
    def widens_keys(self) -> bool:
        return self.operand != self.spec.kv_dtype

    @property
    def steps(self) -> int:
        return self.spec.head_size * dtypes.itemsize(self.operand) // 32

    @property
    def padded_heads(self) -> int:
        return round_up(self.spec.num_q_heads, 16)

    @property
    def strip(self) -> int:
        """One product takes this many heads. Only mma.sync reaches its rate with a narrow one."""
        widest = 32 if self.family == "mma" else 64
        return max(heads for heads in range(16, widest + 1, 16) if self.padded_heads % heads == 0)

    @property
    def buffers(self) -> int:
        """A warpgroup has room for this many products in tensor memory, beside its keys."""
        if self.family != "tcgen05":
            return 0
        return min(2, (self.tensor_columns // self.warpgroups - 8 * self.steps) // self.strip)

    @property
    def loaded_heads(self) -> int:
        """One load from tensor memory takes this many, a power of two."""
        return math.gcd(self.strip, 64)

    @property
    def parts(self) -> int:
        """This many lanes stage one head."""
        return max(2, 1 << (self.spec.head_size // 16 - 1).bit_length())

    @property
    def run(self) -> int:
        return math.gcd(self.spec.page_size, WARP_KEYS)

    @property
    def copy_bytes(self) -> int:
        return packed_alignment(self.spec.page_size) if self.spec.is_packed else 16

    @property
    def key_cost(self) -> int:
        """Gives the time to fetch a key from DRAM beyond that of its first product, in products with one query."""
        flops_per_byte = 300 if self.arch.number in (90, 100, 103) else 150  # These are for 16 bits, at peak rates.
        fetch = flops_per_byte * dtypes.itemsize(str(self.spec.kv_dtype))
        return max(0, round(fetch / (self.padded_heads * dtypes.itemsize(self.operand))) - 1)

    @property
    def query_bytes(self) -> int:
        return self.padded_heads * self._row_bytes(self.operand)

    @property
    def warp_key_bytes(self) -> int:
        return WARP_KEYS * self._row_bytes(str(self.spec.kv_dtype))

    @property
    def shared_bytes(self) -> int:
        queries = self.queries * (self.query_bytes + 4 * self.padded_heads)
        warpgroup = 4 * self.warp_key_bytes + _BARRIER_BYTES * bool(self.buffers)
        return queries + self.warpgroups * warpgroup + FINDINGS_BYTES

    @property
    def fits(self) -> bool:
        has_registers = self.warpgroups < 3 or 8 * self.steps <= _MOST_KEY_REGISTERS_OF_THREE
        return has_registers and self.shared_bytes <= self.arch.shared_bytes_per_block()

    def _row_bytes(self, dtype: str) -> int:
        return round_up(self.spec.head_size * dtypes.itemsize(dtype), _PANEL_BYTES)


def choose_tiling(spec: IndexScoresSpec, arch: Arch) -> Tiling:
    """Takes the most warpgroups that leave room for two queries, and then the most queries."""
    for fewest, warpgroups in (2, 3), (2, 2), (1, 2), (1, 1):
        tiling = Tiling(spec, arch, warpgroups, fewest)
        if tiling.fits:
            more = (replace(tiling, queries=count) for count in range(_MOST_QUERIES, 0, -1))
            return next(each for each in more if each.fits)
    raise SpecError(
        f"num_q_heads={spec.num_q_heads} with head_size={spec.head_size} needs {tiling.shared_bytes} bytes of shared "
        f"memory, and a block on {arch} has {arch.shared_bytes_per_block()}"
    )
