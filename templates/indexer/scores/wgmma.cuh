{# Multiplies a warpgroup's keys with a strip of heads. While one warpgroup sums, the others multiply. #}
{% from "ptx/wgmma_products.cuh" import from_registers %}
{% include "ptx/warpgroup.cuh" %}

{% include "tile/wgmma.cuh" %}

{{ from_registers(tiling.strip, tiling.operand | cuda) }}
INLINE void publish_queries() { fence_async_proxy(); }

INLINE void multiply(Products& products, const Keys& keys, const TileView<Operand, QueryTile>& heads) {
  start_abt<Update::SET>(products, keys, heads);
  await_product<0>(products);
}
