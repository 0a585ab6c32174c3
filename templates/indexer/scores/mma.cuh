{# Multiplies a warp's keys with a strip of heads, on mma.sync. #}
{% include "tile/mma.cuh" %}

INLINE void publish_queries() {}

INLINE void multiply(Products& products, const Keys& keys, const TileView<Operand, QueryTile>& heads) {
  products = {};
  // This is row_major(heads), but for each strip it needs no new read of the lane and no addition to the tile's address.
  const u32 own = threadIdx.x % 32, first = heads.address + QueryTile::chunk(own / 16 * 8 + own % 8, own / 8 % 2);
  add_abt(products, keys, PatchLoader<Operand, QueryTile>{0, first}, 0);
}
