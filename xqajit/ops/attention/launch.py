"""Records the launches of an attention call from checked arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xqajit.errors import InputError
from xqajit.jit.arch import Arch
from xqajit.jit.call import Call
from xqajit.jit.op import kernels_of
from xqajit.memory import TensorMap
from xqajit.ops import checks
from xqajit.ops.attention.blocks import (
    Cap,
    Carried,
    Core,
    Groups,
    Lengths,
    NewTokens,
    Packing,
    Paging,
    RowTiles,
    SecondLaunch,
    Shares,
    SlotLists,
    StoringLaunch,
    Values,
)
from xqajit.ops.attention.features import blocks_of
from xqajit.ops.attention.grid import Grid, choose_grid
from xqajit.ops.attention.plan import tiling_of
from xqajit.ops.attention.queries import Queries
from xqajit.ops.attention.shape import BEAMS, PAGED
from xqajit.ops.attention.sharing import SharingSpec
from xqajit.ops.attention.spec import SHORT_QUERIES, AttentionSpec
from xqajit.ops.attention.tiers import Tier, tiers_of
from xqajit.ops.attention.tiling import PANEL_BYTES, Tiling
from xqajit.ops.kv_cache import BlockScales
from xqajit.ops.prefixes.layout import MOST_MEMBER_QUERIES, Sharers
from xqajit.ops.ragged import RaggedBatch
from xqajit.ops.runs import ceil_div
from xqajit.runtime.counts import maximum, minimum
from xqajit.runtime.params import Block
from xqajit.runtime.view import View, array

LONGEST_SEQUENCE = 2**30
_FEWEST_PREFILLED = 16  # This many query tokens make a call a prefill.


@dataclass(frozen=True, kw_only=True)
class Attention:
    """The grid, the tiers and the tensor maps depend on these arguments. Any other comes as a block."""

    queries: Queries
    q: View
    q_tail: View | None = None
    k: View  # Its axes are [pages, tokens, heads, size].
    v: View | None = None
    block_scales: tuple[View, ...] = ()  # These are k's and v's.
    page_table: View | None = None
    lists: SlotLists | None = None
    kv_offsets: View | None = None
    seq_lens: View | None = None
    prefixes: View | None = None
    out: View
    lse: View | None
    scale: float
    causal: bool
    window: int | None = None
    chunk: int | None = None
    softcap: float | None = None
    queries_are_keys: bool = False  # Fewer keys than queries is then bad data.
    appends: bool = False
    stored_first: bool = False  # An earlier launch of the call has stored the new tokens.
    token_limit: int = LONGEST_SEQUENCE

    @property
    def caches(self) -> list[View]:
        return [cache for cache in (self.k, self.v) if cache]

    @property
    def appended_to(self) -> list[View]:
        return [*self.caches, *self.block_scales] if self.appends else []

    @property
    def capacity(self) -> int:
        if self.lists:
            return self.lists.slots.shape[-1]
        return min(self.k.shape[1] * (self.page_table.shape[1] if self.page_table else 1), self.token_limit)

    def byte_strides(self, cache: View) -> list[int]:
        """Gives the strides over pages, tokens and heads. Among packed keys, every token starts a page."""
        page, token, head = cache.byte_strides[:3]
        return [token if self.kv_offsets else page, token, head]


def page_table_for(value: object, queries: Queries) -> View:
    return array("page_table", value, ["int32"], [queries.sequences, "pages"])


def launch_attention(call: Call, spec: AttentionSpec, attention: Attention, features: Sequence[Block | None]) -> None:
    queries, spec = attention.queries, _servable(call, call.stand_in(spec), attention.caches)
    if spec.shape().has_short_strides:
        _require_short_strides(attention)
    if not attention.out.size:
        return
    if queries.offsets:
        call.build_all(spec)
    tiers = _tiers(spec, call.arch, queries)
    carried = _carried(call, attention) if spec.shape().joins_prefixes else None
    features = [*features, carried]
    if _stores_first(attention, [tiling_of(call.plan(tier.spec)) for tier in tiers]):
        _launch_storing(call, tiers[0], attention, features)
        attention = replace(attention, appends=False, stored_first=True)
    if carried and isinstance(spec, SharingSpec) and attention.prefixes:
        _launch_prefix_pass(call, spec.for_prefix_pass(), attention, features, carried)
    for tier in tiers:
        _launch_tier(call, tier, attention, features)


def _stores_first(attention: Attention, tilings: Sequence[Tiling]) -> bool:
    """A sequence may read a page that another fills, and each row tile of a prefill would encode the same keys.

    Decodes and drafts of one length save that launch, if their kernel can append.
    """
    queries = attention.queries
    may_share_pages = queries.offsets and attention.page_table
    can_append = all(tiling.appends for tiling in tilings)
    return attention.appends and bool(not can_append or may_share_pages or queries.most >= _FEWEST_PREFILLED)


def _tiers(spec: AttentionSpec, arch: Arch, queries: Queries) -> list[Tier]:
    if not queries.offsets:
        return [Tier(spec, (1, queries.most))]
    tokens = queries.leading[0]
    most = maximum(1, minimum(queries.most, tokens))
    tiers, if_alike = tiers_of(spec, arch, most), queries.requests * most
    # Where q has room for the most queries in every request, the narrower kernels would most likely find none.
    # Spare rows beside drafts are a graph's padding, but beside a loose bound on prompts they say nothing.
    if len(tiers) > 1 and (tokens == if_alike or (tokens > if_alike and most <= SHORT_QUERIES)):
        return [Tier(tiers[-1].spec, (1, most))]
    return tiers


def _launch_storing(call: Call, tier: Tier, attention: Attention, features: Sequence[Block | None]) -> None:
    """The tier's own kernel stores the new tokens, so that the launch costs no compile and stores the same bits."""
    plan, queries = call.plan(tier.spec), attention.queries
    tiling, tokens = tiling_of(plan), queries.leading[0] if queries.offsets else queries.requests * queries.most
    resident = ceil_div(call.sm_count * tiling.blocks_per_sm, tiling.shape.kv_heads)
    grid = Grid((tiling.shape.kv_heads, minimum(resident, ceil_div(tokens, plan.threads // 32))), scratch_bytes=0)
    blocks = [
        _core(call, attention, tiling, grid),
        *_optional_blocks(attention, tiling, tier, grid),
        *features,
        StoringLaunch(tokens_to_store=tokens),
        SecondLaunch(merging=False) if tiling.separate_merge_launch else None,
    ]
    call.launch_exactly(tier.spec, grid.blocks, blocks, attention.appended_to, _tensor_maps(call, attention, tiling))


def _launch_tier(call: Call, tier: Tier, attention: Attention, features: Sequence[Block | None]) -> None:
    tiling, results = tiling_of(call.plan(tier.spec)), [attention.out, attention.lse]
    grid = choose_grid(tiling, attention.queries, tier.counts, attention.capacity, call.sm_count)
    core = _core(call, attention, tiling, grid)
    if attention.stored_first and tiling.appends:
        features = [replace(each, k_new=None, v_new=None) if type(each) is NewTokens else each for each in features]
    blocks = [*_optional_blocks(attention, tiling, tier, grid), *features]
    if tiling.shape.stores_first:
        blocks.append(StoringLaunch(tokens_to_store=0))
    _launch_and_merge(call, tier.spec, grid, attention, core, blocks, results)


def _carried(call: Call, attention: Attention) -> Carried:
    """These outlive the prefix pass, which scratch would not. The softmax's statistics follow a row, in one sector."""
    if not attention.prefixes:
        return Carried(covers=None, carried=None, carried_stride=0)
    queries, (heads, size) = attention.queries, attention.out.shape[-2:]
    places = minimum(math.prod(queries.leading), queries.sequences * minimum(queries.most, MOST_MEMBER_QUERIES))
    return Carried(
        covers=call.empty("covers", (queries.sequences, 2), "int32"),
        carried=call.empty("carried", (places, heads, size + 8), "float32"),
        carried_stride=size + 8,
    )


def _launch_prefix_pass(
    call: Call, spec: AttentionSpec, attention: Attention, features: Sequence[Block | None], carried: Carried
) -> None:
    """The groups are the requests of a ragged batch, whose offsets are the start of `prefixes`."""
    prefixes = attention.prefixes
    assert prefixes and carried.carried
    tiling, queries, places = tiling_of(call.plan(spec)), attention.queries, carried.carried.shape[0]
    groups = Queries((places,), queries.sequences // 2, maximum(places, 1), prefixes)
    tier = Tier(spec, (1, groups.most))
    grid = choose_grid(tiling, groups, tier.counts, attention.capacity, call.sm_count)
    attention = replace(attention, lse=None, causal=False, appends=False)
    core = replace(
        _core(call, attention, tiling, grid),
        out=carried.carried,
        ragged=RaggedBatch.of(prefixes, groups.requests, places),
    )
    sharers = Sharers(
        prefixes=prefixes,
        sequences=queries.sequences,
        seq_lens=attention.seq_lens,
        q_offsets=queries.offsets,
        most_queries=queries.most,
    )
    blocks = [
        Groups(sharers=sharers, query_rows=queries.leading[0] if queries.offsets else queries.most),
        *_optional_blocks(attention, tiling, tier, grid),
        *(each for each in features if type(each) in blocks_of(tiling)),
    ]
    _launch_and_merge(call, spec, grid, attention, core, blocks, [carried.covers, carried.carried])


def _launch_and_merge(
    call: Call,
    spec: AttentionSpec,
    grid: Grid,
    attention: Attention,
    core: Core,
    blocks: Sequence[Block | None],
    results: Sequence[View | None],
) -> None:
    tiling = tiling_of(call.plan(spec))
    maps, written = (
        _tensor_maps(call, attention, tiling),
        [*results, core.partials, core.counters, *attention.appended_to],
    )
    first = SecondLaunch(merging=False) if tiling.separate_merge_launch else None
    call.launch_exactly(spec, grid.blocks, [core, *blocks, first], written, maps)
    if first and core.partials:
        call.launch_exactly(spec, grid.blocks, [core, *blocks, SecondLaunch(merging=True)], results, maps)


def _require_short_strides(attention: Attention) -> None:
    for cache in (*attention.caches, *attention.block_scales):
        if (widest := max(map(abs, attention.byte_strides(cache)[:2]))) > checks.INT_MAX:
            raise InputError(f"{cache.name} has pages or tokens {widest} bytes apart; the limit is {checks.INT_MAX}")


def _servable(call: Call, spec: AttentionSpec, caches: list[View]) -> AttentionSpec:
    """TMA cannot step backwards, or stand still among a page's tokens. The mma family can."""
    odd = [c.name for c in caches if c.size and (min(c.strides) < 0 or (c.shape[1] > 1 and not c.strides[1]))]
    if not odd or not any(tiling_of(call.plan(each)).uses_tma for each in kernels_of(spec, call.arch)):
        return spec
    if spec.family != "auto" or call.pinned:
        raise InputError(f"{odd[0]} has a reversed axis or broadcast tokens, which only family='mma' can read")
    return replace(spec, family="mma")


def _core(call: Call, attention: Attention, tiling: Tiling, grid: Grid) -> Core:
    queries, q, out, softcap = attention.queries, attention.q, attention.out, attention.softcap
    return Core(
        q=q,
        q_strides=queries.strides(q),
        q_aligned=all(_has_whole_chunks(part, tiling.query_chunk) for part in (q, attention.q_tail) if part),
        k=attention.k,
        k_strides=attention.byte_strides(attention.k),
        out=out,
        out_strides=queries.strides(out),
        out_aligned=out.alignment >= (16 if tiling.stores_vectors else 4 * out.itemsize),
        lse=attention.lse,
        lse_strides=queries.strides(attention.lse),
        partials=call.scratch(grid.scratch_bytes) if grid.scratch_bytes else None,
        counters=call.counters if grid.scratch_bytes else None,
        ragged=RaggedBatch.of(queries.offsets, queries.requests, queries.leading[0]),
        max_queries=queries.most,
        capacity=attention.capacity,
        pages=min(attention.k.shape[1 if attention.kv_offsets else 0], checks.INT_MAX),
        scale=attention.scale / softcap if softcap else attention.scale * _logit_unit(tiling),
        causal=attention.causal,
        window=attention.window or checks.INT_MAX,
        chunk=attention.chunk or 0,
    )


def _has_whole_chunks(q: View, elements: int) -> bool:
    return q.alignment >= elements * q.itemsize and q.shape[-1] % elements == 0


def _optional_blocks(attention: Attention, tiling: Tiling, tier: Tier, grid: Grid) -> list[Block]:
    blocks: list[Block] = [attention.lists] if attention.lists else []
    if attention.v:
        blocks.append(Values(v=attention.v, v_strides=attention.byte_strides(attention.v)))
    if attention.block_scales:
        blocks.append(BlockScales.of(attention.block_scales, attention.byte_strides))
    if attention.page_table:
        blocks.append(Paging(page_table=attention.page_table, table_stride=attention.page_table.strides[0]))
    if attention.kv_offsets:
        ordered = attention.queries.sequences if attention.appends or attention.stored_first else 0
        blocks.append(Packing(kv_offsets=attention.kv_offsets, ordered_starts=ordered))
    if tiling.shape.tokens in (PAGED, BEAMS):
        lengths = Lengths(
            seq_lens=attention.seq_lens,
            whole_length=min(attention.k.shape[1], checks.INT_MAX),
            queries_are_keys=attention.queries_are_keys,
            served_from=tier.counts[0],
            served_to=tier.counts[-1],
        )
        blocks.append(lengths)
    if tiling.tiled:
        blocks.append(
            RowTiles(
                row_tiles=grid.row_tiles, most_siblings=grid.most_siblings, force_round_robin=grid.force_round_robin
            )
        )
    else:
        blocks.append(Shares(sm_shares=grid.sm_shares, round_robin_shares=grid.round_robin_shares))
    if tiling.shape.softcap or attention.softcap:
        blocks.append(Cap(softcap=(attention.softcap or 0) * _logit_unit(tiling)))
    return blocks


def _logit_unit(tiling: Tiling) -> float:
    return 1 if tiling.shape.natural_logits else math.log2(math.e)


def _tensor_maps(call: Call, attention: Attention, tiling: Tiling) -> list[tuple[View, TensorMap]]:
    return [_tensor_map(call, cache, tiling) for cache in attention.caches if tiling.uses_tma]


def _tensor_map(call: Call, cache: View, tiling: Tiling) -> tuple[View, TensorMap]:
    size = cache.shape[3]
    # An axis that is never stepped along has one entry, and the driver still wants a stride for it.
    axes = [(cache.shape[axis], cache.strides[axis]) if cache.strides[axis] else (1, size) for axis in (1, 2, 0)]
    dims, strides = (size, *(count for count, _ in axes)), tuple(cache.itemsize * stride for _, stride in axes)
    # It wants an address too, though nothing is read from an empty cache.
    memory = cache if cache.size else call.scratch(cache.itemsize * size)
    box = PANEL_BYTES // cache.itemsize, tiling.box_tokens, 1, 1
    return memory, TensorMap(16, cache.itemsize, dims, strides, box, PANEL_BYTES)
