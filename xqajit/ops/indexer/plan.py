from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.append.plan import Slots
from xqajit.ops.indexer.spec import MOST_SLOTS, PACKED, AppendIndexSpec, IndexScoresSpec, TopSlotsSpec
from xqajit.ops.indexer.tiling import FINDINGS_BYTES, choose_tiling
from xqajit.ops.ragged import RaggedBatch
from xqajit.runtime.params import Block, Params, Strides, member
from xqajit.runtime.view import View

_TOP_THREADS = 512
HELD_SCORES = 17 * _TOP_THREADS  # So many leave room for two blocks on an A100's SM.


class NewKeys(Block):
    k: View = member("const T*")
    k_stride: int = member("i64")
    tokens: int = member("u32")
    wide: bool = member("int")
    cache: View = member("u8*")
    cache_strides: Strides = member("i64", 2)  # They are in bytes.


class Batch(Block):
    """templates/indexer/requests.cuh reads this block."""

    ragged: RaggedBatch = member(RaggedBatch)
    seq_lens: View = member("const int*")
    page_table: View = member("const int*")
    table_stride: int = member("i64")
    max_queries: int = member("int")
    capacity: int = member("int")
    pages: int = member("u32")


class Scoring(Block):
    q: View = member("const Query*")
    q_strides: Strides = member("i64", 3)
    q_aligned: bool = member("int")
    weights: View = member("const float*")
    weight_strides: Strides = member("i64", 2)
    cache: View = member("const u8*")
    cache_strides: Strides = member("i64", 2)  # They are in bytes.
    out: View = member("float*")
    out_strides: Strides = member("i64", 2)
    met_bad_page: View = member("u32*")  # Each block has an entry.
    arrivals: View = member("u32*")


class Choosing(Block):
    scores: View = member("const float*")
    score_strides: Strides = member("i64", 2)
    out: View = member("int*")
    out_strides: Strides = member("i64", 2)
    k: int = member("int")
    page_size: int = member("u32")
    candidates: View | None = member("float*")  # It has k scores for each block, and then as many slots.
    counters: View | None = member("u32*")


@cache
def plan_append(spec: AppendIndexSpec, _arch: Arch) -> Plan:
    lanes = 1 << (spec.head_size // 8 - 1).bit_length()
    context = spec.fields() | {"types": {spec.dtype, spec.kv_dtype}, "packed": spec.kv_dtype == PACKED, "lanes": lanes}
    return Plan("indexer/append.cu", "xqajit_append_index", Params(Slots, NewKeys), 128, context)


@cache
def plan_scores(spec: IndexScoresSpec, arch: Arch) -> Plan:
    tiling = choose_tiling(spec, arch)
    return Plan(
        "indexer/scores/kernel.cu",
        "xqajit_index_scores",
        Params(Batch, Scoring),
        128 * tiling.warpgroups,
        {"spec": spec, "tiling": tiling, "types": {spec.dtype, spec.kv_dtype}},
        tiling.shared_bytes,
        {"products": tiling.family, "operand": tiling.operand, "queries": tiling.queries},
    )


@cache
def plan_top(_spec: TopSlotsSpec, arch: Arch) -> Plan:
    shared_bytes = 8 * HELD_SCORES + 16 * _TOP_THREADS + 256 + FINDINGS_BYTES
    blocks = 2 if shared_bytes <= arch.shared_bytes_per_block(2) else 1
    context = {"held": HELD_SCORES, "most_slots": MOST_SLOTS, "shared_bytes": shared_bytes, "blocks_per_sm": blocks}
    return Plan(
        "indexer/top/kernel.cu", "xqajit_top_slots", Params(Batch, Choosing), _TOP_THREADS, context, shared_bytes
    )
