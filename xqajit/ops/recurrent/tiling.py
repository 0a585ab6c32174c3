"""How the three kernels divide a recurrence, and the memory that each needs for it."""

from dataclasses import dataclass
from functools import cache

from xqajit.errors import SpecError
from xqajit.jit.arch import Arch
from xqajit.ops.recurrent.spec import RecurrentSpec, Shape
from xqajit.ops.runs import ceil_div, round_up

SHORTEST_CHUNKED = 16  # tokens; fewer take less time one by one than a chunk's two launches do
MOST_BLOCK_HEADS = 4  # that share their q and k, and so one block's scores
LOG2_SHORTEST_SEGMENT = 3  # in chunks
FEWEST_SEGMENTS = 4  # fewer or shorter ones gain less than the second pass's start costs
MOST_CUTS = 16  # in one sequence, since its last segment links all the earlier ones in turn
WARP_COLUMNS = 16
LOADER_THREADS = 128
TILE_ALIGNMENT = 1024
_MOST_STAGES = 3


def columns(shape: Shape) -> int:
    """The value columns of one block. They are independent of each other, so a head may have several blocks."""
    return next(count for count in (64, 48, 32, 16) if shape.value_size % count == 0)


def column_threads(shape: Shape) -> int:
    return 32 * columns(shape) // WARP_COLUMNS


@dataclass(frozen=True)
class Chunking:
    shape: Shape
    family: str
    chunk_tokens: int
    stages: int

    @property
    def teams(self) -> int:
        """The sets of columns in a block of the scan. A second needs the registers that only Hopper's loaders shed."""
        return 2 if self.family == "wgmma" and self.shape.value_size % 128 == 0 else 1

    @property
    def score_tiles(self) -> int:
        """One leads to the output, and the delta rule has a second that leads to the state."""
        return 1 + self.shape.delta

    @property
    def key_tiles(self) -> int:
        """q and k. The delta rule needs k twice where each channel has its own decay."""
        return 2 + (self.shape.delta and self.shape.by_channel)

    @property
    def factors(self) -> int:
        """The floats for each token. templates/recurrent/summaries.cuh names them."""
        return 4 + (self.shape.delta and self.shape.dtype == "float16")

    @property
    def summary_bytes(self) -> int:
        """What the chunks' kernel leaves for the scan, for each token and head."""
        keys = self.key_tiles * self.shape.key_size * self.shape.by_channel
        return round_up(4 * self.factors + 2 * (self.score_tiles * self.chunk_tokens + keys), 32)

    @property
    def splits(self) -> bool:
        """To link segments, the delta rule holds the state twice, for which longer keys leave no registers."""
        return not self.shape.delta or self.shape.key_size <= 128

    @property
    def transition_blocks(self) -> int:
        """The sets of columns that carry a segment's transition matrix."""
        return ceil_div(self.shape.key_size, columns(self.shape)) * (self.shape.delta and self.splits)

    @property
    def transition_terms(self) -> int:
        return 2 if self.shape.dtype == "float16" else 1

    @property
    def first_pass_teams(self) -> int:
        return self.teams if self.shape.delta else 1

    @property
    def first_pass_tasks(self) -> int:
        """The blocks for one segment of one head."""
        value_blocks, teams = self.shape.value_size // columns(self.shape), self.first_pass_teams
        return max(value_blocks, value_blocks // teams + ceil_div(self.transition_blocks, teams))

    @property
    def least_share(self) -> int:
        """With room for fewer cuts, a scan already keeps memory so busy that a second pass would slow it."""
        return 6 if self.shape.by_channel and not self.shape.delta else 4

    @property
    def handover_bytes(self) -> int:
        """What a segment of one head leaves for the later ones."""
        shape = self.shape
        return shape.key_size * (4 * shape.value_size + 4 + 2 * self.transition_terms * shape.key_size * shape.delta)

    def tile_bytes(self, width: int) -> int:
        return round_up(2 * width * self.chunk_tokens, TILE_ALIGNMENT)

    @property
    def input_bytes(self) -> int:
        """The chunks' kernel holds q and k in shared memory, unless they have to decay in registers first."""
        return 0 if self.shape.by_channel else 2 * self.tile_bytes(self.shape.key_size)

    @property
    def stage_bytes(self) -> int:
        shape = self.shape
        tiles = [*[shape.key_size] * self.key_tiles, *[self.chunk_tokens] * self.score_tiles]
        tiles += [columns(shape)] * self.teams
        floats = self.factors * self.chunk_tokens + shape.key_size * shape.by_channel
        return sum(map(self.tile_bytes, tiles)) + round_up(4 * floats, TILE_ALIGNMENT)


@cache
def chunking(spec: RecurrentSpec, arch: Arch) -> Chunking:
    shape = spec.shape()
    # wgmma holds all of a 16-bit copy of the state in registers, and reads rows of 128 bytes.
    suits_wgmma = arch.has_wgmma and shape.key_size in (64, 128) and columns(shape) == 64
    if spec.family == "wgmma" and not (suits_wgmma and spec.chunk_tokens in (None, 64)):
        raise SpecError(
            "family='wgmma' needs sm_90a, chunks of 64 tokens, keys of 64 or 128, and values of a multiple of 64"
        )
    # Beside a state of more than 128 keys, the products of 64 tokens would not fit in the registers.
    for tokens in (64, 32, 16) if shape.key_size <= 128 else (32, 16):
        family = spec.family if spec.family != "auto" else "wgmma" if suits_wgmma and tokens == 64 else "mma"
        room = arch.shared_bytes_per_block() // Chunking(shape, family, tokens, 1).stage_bytes
        if spec.chunk_tokens in (None, tokens) and room >= (spec.stages or 2) and (family == "mma" or tokens == 64):
            return Chunking(shape, family, tokens, spec.stages or min(room, _MOST_STAGES))
    raise SpecError(f"{spec} does not fit {arch}; leave out chunk_tokens and stages, and the planner chooses them")
