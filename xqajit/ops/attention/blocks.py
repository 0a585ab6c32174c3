"""The attention kernel's argument struct: a block for each feature, which also says when a kernel has it.

Strides step over requests, queries and heads, in elements; a cache's over pages, tokens and heads, in bytes.
"""

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.features import blocks_of, feature, in_every_family
from xqajit.ops.attention.shape import BEAMS, DENSE, PAGED, SLOTS
from xqajit.ops.attention.tiling import Tiling
from xqajit.ops.cache_formats import RECORDS
from xqajit.ops.checks import ANY_FLOAT, Scale
from xqajit.ops.indices import Indices
from xqajit.ops.kv_cache import BlockScales
from xqajit.ops.prefixes.layout import Sharers
from xqajit.ops.ragged import RaggedBatch
from xqajit.ops.rope.positions import Axes
from xqajit.ops.rope.tables import Tables
from xqajit.ops.variant.arguments import VariantArguments, block_sizes
from xqajit.runtime.params import Block, Params, Strides, member
from xqajit.runtime.view import View, array


@in_every_family(lambda _: True)
class Core(Block):
    q: View = member("const Query*")
    q_strides: Strides = member("i64", 3)
    q_aligned: bool = member("int")
    k: View = member("CacheByte*")
    k_strides: Strides = member("i64", 3)
    out: View = member("Out*")
    out_strides: Strides = member("i64", 3)
    out_aligned: bool = member("int")
    lse: View | None = member("float*")
    lse_strides: Strides = member("i64", 3)
    partials: View | None = member("void*")
    counters: View | None = member("u32*")
    ragged: RaggedBatch = member(RaggedBatch)
    max_queries: int = member("int")
    capacity: int = member("int")
    pages: int = member("u32")
    scale: float = member("float")  # It turns a product into a logit, or into the argument of the cap's tanh.
    causal: bool = member("int")
    window: int = member("int")
    chunk: int = member("u32")


@in_every_family(lambda tiling: not tiling.shape.values_in_keys)
class Values(Block):
    v: View = member("CacheByte*")
    v_strides: Strides = member("i64", 3)


@in_every_family(lambda tiling: tiling.shape.page_size is not None and not tiling.shape.tokens.scattered)
class Paging(Block):
    page_table: View = member("const int*")
    table_stride: int = member("i64")


@feature("kv_offsets", lambda shape: shape.packed_keys)
class Packing(Block):
    kv_offsets: View = member("const int*")
    ordered_starts: int = member("int")  # This many must not decrease: all in a call that appends, else none.


@feature("lists of slots", lambda shape: shape.tokens == SLOTS)
class SlotLists(Block):
    slots: View = member("const int*")
    slot_strides: Strides = member("i64", 2)  # They step over tokens and KV heads.
    slot_counts: View | None = member("const int*")


@in_every_family(lambda tiling: tiling.shape.tokens in (PAGED, BEAMS))
class Lengths(Block):
    seq_lens: View | None = member("const int*")
    whole_length: int = member("int")  # Every sequence has this length if there is no seq_lens.
    queries_are_keys: bool = member("int")
    served_from: int = member("int")
    served_to: int = member("int")


@in_every_family(lambda tiling: tiling.tiled)
class RowTiles(Block):
    row_tiles: int = member("int")
    most_siblings: int = member("int")
    force_round_robin: bool = member("int")


@in_every_family(lambda tiling: not tiling.tiled)
class Shares(Block):
    sm_shares: int = member("u32")
    round_robin_shares: int = member("u32")


@in_every_family(lambda tiling: tiling.separate_merge_launch)
class SecondLaunch(Block):
    merging: bool = member("int")


@feature("dense arrays", lambda shape: shape.tokens == DENSE)
class Alignment(Block):
    top_left: bool = member("int")


@feature("MLA", lambda shape: shape.values_in_keys)
class QueryTail(Block):
    q_tail: View | None = member("const Query*")
    q_tail_strides: Strides = member("i64", 3)
    q_head_end: int = member("int")


@feature("batch_invariant", lambda shape: shape.batch_invariant)
class Invariance(Block):
    may_split: bool = member("int")


@feature("softcap", lambda shape: shape.softcap)
class Cap(Block):
    softcap: float = member("float")  # It is in the logits' unit, and 0 means no cap.


@feature("sinks", lambda shape: shape.sinks)
class Sinks(Block):
    sinks: View | None = member("const void*")
    sinks_type: int = member("int")

    @classmethod
    def of(cls, sinks: object, heads: int) -> "Sinks":
        view = None if sinks is None else array("sinks", sinks, ANY_FLOAT, [heads])
        return cls(sinks=view, sinks_type=ANY_FLOAT.index(view.dtype) if view else 0)


@feature("lookahead", lambda shape: shape.lookahead)
class Lookahead(Block):
    lookahead: int = member("int")


@feature("alibi_slopes", lambda shape: shape.alibi)
class Alibi(Block):
    alibi_slopes: View | None = member("const float*")
    alibi_stride: int = member("i64")  # It steps over sequences.


@in_every_family(lambda tiling: tiling.shape.takes_beams)
class Beams(Block):
    beam_indices: View | None = member("const int*")
    beam_strides: Strides = member("i64", 3)
    prompt_lens: View | None = member("const int*")


@feature("mask", lambda shape: shape.mask_dtype is not None)
class Mask(Block):
    mask: View = member("const MaskEntry*")
    mask_strides: Strides = member("i64", 3)
    mask_length: int = member("int")


@feature("draft_mask", lambda shape: shape.draft_mask)
class Drafts(Block):
    draft_mask: View = member("const u32*")
    draft_strides: Strides = member("i64", 3)
    drafts_by_index: bool = member("int")


@feature("skip_softmax", lambda shape: shape.skip_softmax)
class Skipping(Block):
    skip_factor: float = member("float")


@feature("fused_append", lambda shape: shape.append)
class NewTokens(Block):
    k_new: View | None = member("const NewElement*")
    k_new_strides: Strides = member("i64", 3)
    v_new: View | None = member("const NewElement*")
    v_new_strides: Strides = member("i64", 3)


@in_every_family(lambda tiling: tiling.shape.stores_first)
class StoringLaunch(Block):
    tokens_to_store: int = member("u32")  # It is 0 in a launch that attends.


@feature("rope", lambda shape: shape.rope_style != "none")
class Rotation(Block):
    positions: Indices = member(Indices)
    position_strides: Strides = member("i64", 3)
    rotary_pairs: int = member("int")


@in_every_family(lambda tiling: tiling.shape.rope_style != "none" and not tiling.shape.rope_tables)
class Frequencies(Block):
    turns: np.ndarray = member("u64", "pairs")
    rope_factor: float = member("float")


@feature("8-bit queries", lambda shape: shape.q_dtype in dtypes.QUANTIZED)
class QueryScale(Block):
    q_scale: Scale = member(Scale)


@in_every_family(lambda tiling: tiling.shape.cache.scaled)
class CacheScales(Block):
    k_scale: Scale = member(Scale)
    v_scale: Scale = member(Scale)
    k_scale_step: int = member("i64")  # It steps over sequences.
    v_scale_step: int = member("i64")


@feature("an fp8 output", lambda shape: shape.fp8_output)
class OutScale(Block):
    out_scale: Scale = member(Scale)


@feature("sequences in a cache", lambda shape: shape.tokens == PAGED)
class PagedSequences(Block):
    """Each sequence reads its own tokens from a KV cache."""


@feature("beams", lambda shape: shape.tokens == BEAMS)
class BeamSearch(Block):
    """A request has several beams. A kernel for one beam takes the arguments in `Beams` too."""


@feature("prefixes", lambda shape: shape.joins_prefixes or shape.tokens.grouped)
class Carried(Block):
    """What the prefix pass leaves for the launches after it. Both are None in a call that has no such pass."""

    covers: View | None = member("void*")
    carried: View | None = member("float*")
    carried_stride: int = member("u32")


@in_every_family(lambda tiling: tiling.shape.tokens.grouped)
class Groups(Block):
    sharers: Sharers = member(Sharers)
    query_rows: int = member("u32")  # q has this many tokens with q_offsets, and each sequence has without.


@feature("8-bit caches", lambda shape: shape.cache.needs_widening)
class Widening(Block):
    """The cache is converted to 16 bits before the tensor cores read it."""


@feature("fp8_ds_mla", lambda shape: shape.cache.dtype == RECORDS)
class Records(Block):
    """The cache holds DeepSeek's fp8 records, which carry their own scales."""


@feature("variant", lambda shape: shape.variant is not None)
class Variants(Block):
    """The kernel runs a user's score or mask function."""


# These blocks are defined beside the code that other ops share.
feature("rope with three axes", lambda shape: shape.mrope)(Axes)
feature("RopeTables", lambda shape: shape.rope_tables)(Tables)
feature("nvfp4", lambda shape: shape.cache.block_size is not None)(BlockScales)
in_every_family(lambda tiling: bool(tiling.shape.variant and tiling.shape.variant.types))(VariantArguments)


def params_of(tiling: Tiling) -> Params:
    return Params(*blocks_of(tiling), pairs=tiling.shape.key_size // 2, **block_sizes(tiling.shape.variant))
