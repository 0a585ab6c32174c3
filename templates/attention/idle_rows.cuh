{# The rows that no item covers. #}
// Called by a warp. The numbers count a request's query heads, query by query, and wrap around once.
INLINE void fill_heads(const Params& p, const Request& r, u32 first, u32 end, u32 step) {
#pragma unroll 1
  for (u32 i = first; i < end; i += step) {
    const int query = min(i / Q_HEADS, i / Q_HEADS - r.queries), head = i % Q_HEADS;
    const float x = {{ "is_padding(p, r, query)" if beams else "r.length == 0" }} ? 0 : NOT_A_NUMBER;
#pragma unroll 1
    for (int column = lane() * 4; column < VALUE_SIZE; column += 128)
      store_four(p, p.out + offset_of(p.out_strides, r, query, head) + column, {x, x, x, x});
    if (p.lse && lane() == 0) p.lse[offset_of(p.lse_strides, r, query, head)] = x - INF;
  }
}

// The rows that belong to no item: zeros for padding, NaN for bad data. Each block lends `warps` warps.
INLINE void fill_idle_rows(const Params& p, u32 own, u32 warps) {
  const u32 first = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * warps + own;
  const u32 all = gridDim.x * gridDim.y * gridDim.z * warps;
#pragma unroll 1
  for (u32 index = first; index < p.slots; index += all) {
    const Slot slot = read_slot(p, index);
    const Request r = read_request(p, slot.request);
    const u32 rows = r.queries * GROUP, first_row = min(slot.first_row, rows);
    if (!r.live) fill_heads(p, r, first_row * KV_HEADS, min(first_row + slot.rows, rows) * KV_HEADS, 1);
  }
{% if not beams and not shape.dense %}
  if (p.q_offsets) {
    // The rows after the last request's, and any before the first's.
    const u32 from = first_query_of(p, p.requests), to = p.total_queries + first_query_of(p, 0);
    fill_heads(p, Request{0, 0, p.total_queries}, from * Q_HEADS + first, to * Q_HEADS, all);
  }
{% endif %}
}
