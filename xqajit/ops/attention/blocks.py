"""The attention kernel's argument struct: a block for each feature, and which of them a kernel has.

Strides step over requests, queries and heads, in elements; a cache's over pages, tokens and heads, in bytes.
"""

import numpy as np

from xqajit import dtypes
from xqajit.ops.attention.shape import BEAMS, DENSE, PAGED
from xqajit.ops.attention.tiling import Tiling
from xqajit.ops.checks import Scale
from xqajit.ops.indices import Indices
from xqajit.ops.kv_cache import BlockScales
from xqajit.ops.rope.positions import Axes
from xqajit.ops.variant.arguments import VariantArguments, block_sizes
from xqajit.runtime.params import Block, Params, Strides, member
from xqajit.runtime.view import View, array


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
    requests: int = member("int")
    max_queries: int = member("int")
    capacity: int = member("int")
    pages: int = member("u32")
    scale: float = member("float")  # to a logit, or to the argument of the cap's tanh
    causal: bool = member("int")
    window: int = member("int")
    chunk: int = member("u32")


class Values(Block):
    v: View = member("CacheByte*")
    v_strides: Strides = member("i64", 3)


class Paging(Block):
    page_table: View = member("const int*")
    table_stride: int = member("i64")


class Packing(Block):
    kv_offsets: View = member("const int*")
    ordered_starts: int = member("int")  # those that must not decrease: all in a call that appends, and else none


class SlotLists(Block):
    slots: View = member("const int*")
    slot_strides: Strides = member("i64", 2)  # over tokens and KV heads
    slot_counts: View | None = member("const int*")


class Lengths(Block):
    seq_lens: View | None = member("const int*")
    whole_length: int = member("int")  # without seq_lens
    q_offsets: View | None = member("const int*")
    total_queries: int = member("int")
    queries_are_keys: bool = member("int")
    served_from: int = member("int")
    served_to: int = member("int")


class RowTiles(Block):
    row_tiles: int = member("int")
    most_siblings: int = member("int")
    must_deal: bool = member("int")


class Shares(Block):
    sm_shares: int = member("u32")
    dealt_shares: int = member("u32")


class SecondLaunch(Block):
    merging: bool = member("int")


class Alignment(Block):
    top_left: bool = member("int")


class QueryTail(Block):
    q_tail: View | None = member("const Query*")
    q_tail_strides: Strides = member("i64", 3)
    q_head_end: int = member("int")


class Invariance(Block):
    may_split: bool = member("int")


class Cap(Block):
    softcap: float = member("float")  # in the logits' unit; 0 for none


class Sinks(Block):
    sinks: View | None = member("const void*")
    sinks_type: int = member("int")

    @classmethod
    def of(cls, sinks: object, heads: int) -> "Sinks":
        types = ("float32", "float16", "bfloat16")  # in the order of templates/common/sinks.cuh
        view = None if sinks is None else array("sinks", sinks, types, [heads])
        return cls(sinks=view, sinks_type=types.index(view.dtype) if view else 0)


class Lookahead(Block):
    lookahead: int = member("int")


class Alibi(Block):
    alibi_slopes: View | None = member("const float*")
    alibi_stride: int = member("i64")  # over sequences


class Beams(Block):
    beam_indices: View | None = member("const int*")
    beam_strides: Strides = member("i64", 3)
    prompt_lens: View | None = member("const int*")


class Mask(Block):
    mask: View = member("const MaskEntry*")
    mask_strides: Strides = member("i64", 3)
    mask_length: int = member("int")


class Drafts(Block):
    draft_mask: View = member("const u32*")
    draft_strides: Strides = member("i64", 3)
    drafts_by_index: bool = member("int")


class Skipping(Block):
    skip_factor: float = member("float")


class NewTokens(Block):
    k_new: View | None = member("const Query*")
    k_new_strides: Strides = member("i64", 3)
    v_new: View | None = member("const Query*")
    v_new_strides: Strides = member("i64", 3)


class StoringLaunch(Block):
    tokens_to_store: int = member("u32")  # 0 in a launch that attends


class Rotation(Block):
    positions: Indices = member(Indices)
    position_strides: Strides = member("i64", 3)
    turns: np.ndarray = member("u64", "pairs")
    rotary_pairs: int = member("int")
    rope_factor: float = member("float")


class QueryScale(Block):
    q_scale: Scale = member(Scale)


class CacheScales(Block):
    k_scale: Scale = member(Scale)
    v_scale: Scale = member(Scale)
    k_scale_step: int = member("i64")  # over sequences
    v_scale_step: int = member("i64")


class OutScale(Block):
    out_scale: Scale = member(Scale)


def params_of(tiling: Tiling) -> Params:
    shape = tiling.shape
    present: dict[type[Block], bool] = {
        Core: True,
        Values: not shape.values_in_keys,
        Paging: shape.page_size is not None and not shape.tokens.scattered,
        SlotLists: shape.tokens.scattered,
        Packing: shape.packed_keys,
        Lengths: shape.tokens in (PAGED, BEAMS),
        RowTiles: tiling.tiled,
        Shares: not tiling.tiled,
        SecondLaunch: tiling.merges_apart,
        StoringLaunch: shape.stores_first,
        Alignment: shape.tokens == DENSE,
        QueryTail: shape.values_in_keys,
        Cap: shape.softcap,
        Invariance: shape.batch_invariant,
        Sinks: shape.sinks,
        Lookahead: shape.lookahead,
        Alibi: shape.alibi,
        Beams: shape.takes_beams,
        Mask: shape.mask_dtype is not None,
        Drafts: shape.draft_mask,
        VariantArguments: bool(shape.variant and shape.variant.types),
        Skipping: shape.skip_softmax,
        NewTokens: shape.append,
        Rotation: shape.rope_style != "none",
        Axes: shape.mrope,
        QueryScale: shape.q_dtype in dtypes.QUANTIZED,
        CacheScales: shape.cache.scaled,
        BlockScales: shape.cache.block_size is not None,
        OutScale: shape.fp8_output,
    }
    sizes = {"pairs": shape.key_size // 2, **block_sizes(shape.variant)}
    return Params(*(block for block, is_on in present.items() if is_on), **sizes)
