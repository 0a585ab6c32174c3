{# What the block will soon wait for is requested beside the lengths, which saves a round trip to DRAM for each. #}
INLINE void prefetch_bookkeeping(const Params& p) {
  if (!p.requests) return;
{% if shape.has_table_rows and tiling.family == "mma" %}
  if (warp() == 0) prefetch_lengths(p);
{% endif %}
  if (warp() != 1) return;
  const u32 block = blockIdx.y * gridDim.x + blockIdx.x;
{% if not tiling.separate_merge_launch %}
  if (p.counters) prefetch_to_l2(p.counters + 4 * block);
{% endif %}
{% if shape.has_table_rows %}
  // The blocks together bring the first columns of the whole table to L2, a sector for each lane.
  const u32 row_bits = 32 - __clz(p.requests - 1), sector = block * 32 + lane(), columns = p.capacity / PAGE;
  const u32 row = sector & (1 << row_bits) - 1, column = (sector >> row_bits) * SECTOR_ENTRIES;
  if (row < p.requests && column < columns) prefetch_to_l2(p.page_table + row * p.table_stride + column);
  {% if tiling.family == "mma" %}
  // Under round robin, a block's first request has the block's own number.
#pragma unroll
  for (u32 turn = 0, request = blockIdx.y; turn < 2; ++turn, request += p.round_robin_shares)
    if (request < p.requests && lane() < columns) prefetch_to_l1(p.page_table + request * p.table_stride + lane(), turn);
  {% endif %}
{% endif %}
}
