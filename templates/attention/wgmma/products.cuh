{# One warpgroup starts the two products of a tile. #}
{% from "ptx/wgmma_products.cuh" import from_registers, from_shared %}
{% include "tile/wgmma.cuh" %}

{{ from_shared(tiling.warp_tokens, "e4m3" if tiling.multiplies_in_fp8 else shape.cache.operand | cuda) }}
{{ from_registers(tiling.warp_columns, shape.cache.operand | cuda) }}
constexpr int ROW_GROUPS = ROWS / WARPGROUP_ROWS;
static_assert(WARP_COLUMNS % PANEL_ELEMENTS == 0, "a warpgroup's values start at a panel");

// A product may take the keys' columns in parts, each from a panel's start.
template <int FIRST = 0, int END = KEY_PADDED> INLINE void start_scores(u32 group, Scores& scores, const u8* keys) {
  const TileView<KeyOperand, QueryTile> queries = {shared_address(shared().queries), group % ROW_GROUPS * WARPGROUP_ROWS, FIRST / CHUNK_ELEMENTS};
  start_abt<FIRST ? Update::ADD : Update::SET, END - FIRST>(scores, queries, TileView<KeyOperand, KeyTile>{shared_address(keys), 0, FIRST / CHUNK_ELEMENTS});
}

INLINE void start_adding_values(u32 group, Output& output, const Weights& weights, const u8* values) {
  const u32 first_panel = group / ROW_GROUPS * (WARP_COLUMNS / PANEL_ELEMENTS);
  start_ab<Update::ADD>(output, weights, TileView<Operand, ValueTile>{shared_address(values) + first_panel * ValueTile::PANEL_BYTES});
}
