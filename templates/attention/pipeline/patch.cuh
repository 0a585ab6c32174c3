{# TMA copies whole boxes, so an item's first and last tiles may hold out-of-range tokens. The patching threads zero their
   values. Masking replaces such a token's logit, but a weight of 0 would not silence a NaN among its values. #}
INLINE void zero_values(int stage, const Tile& tile, int low, int high) {
  constexpr int CHUNKS = ValueTile::PANELS * PANEL;
  const int first = max(low - tile.start, 0), count = min(high - tile.start, TILE) - first;
#pragma unroll 1
  for (int i = patching_thread(); i < count * CHUNKS; i += PATCHING_THREADS)
    *reinterpret_cast<uint4*>(values_in(stage) + ValueTile::chunk(first + u32(i) / CHUNKS, u32(i) % CHUNKS)) = {};
}

// A box without a token in range arrives as zeros.
INLINE bool needs_patch(const Tile& tile) {
  return (tile.start < tile.low & tile.low % BOX != 0) | (tile.start + TILE > tile.high & tile.high % BOX != 0);
}

INLINE void patch_tile(const Tile& tile, int stage) {
  if (!needs_patch(tile)) return;
  zero_values(stage, tile, tile.low & -BOX, tile.low);
  zero_values(stage, tile, tile.high, tile.high + BOX - 1 & -BOX);
  fence_async_proxy();
  sync_patching_threads();
}
