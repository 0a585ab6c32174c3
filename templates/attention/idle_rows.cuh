{# Fills the rows that no item covers, with zeros for padding and NaN for bad data. #}
// A whole warp calls this. `first` and `step` count a request's query heads, query by query.
INLINE void fill_heads(const Params& p, const Request& r, u32 first, u32 step) {
#pragma unroll 1
  for (u32 i = first; i < r.queries * Q_HEADS; i += step) {
    const int query = i / Q_HEADS, head = i % Q_HEADS;
    const float x = is_padding(p, r, query) ? 0 : NOT_A_NUMBER;
#pragma unroll 1
    for (int column = lane() * 4; column < VALUE_SIZE; column += 128)
      store_four(p, p.out + offset_of(p, p.out_strides, r, query, head) + column, {x, x, x, x});
    if (p.lse && lane() == 0) p.lse[offset_of(p, p.lse_strides, r, query, head)] = x + sink_of(p, head);
  }
}
{% if shape.tokens.ragged %}

{% include "batch/idle_rows.cuh" %}

// A whole warp calls this. It gives the rows before the valid requests', or those after them, as a request.
INLINE Request outside_offsets(const Params& p, int requests, bool before) {
  const OwnedRows owned(p, requests);
  if (before) return {0, 0, int(owned.begin)};
  return {0, int(owned.end), int(p.total_rows - owned.end), owned.lost_a_request(p, [&](int request) { return length_of(p, request); })};
}
{% endif %}

// Each block lends `warps` warps. Where there are more of them than requests, they share a request's rows.
INLINE void fill_idle_rows(const Params& p, int requests, u32 own, u32 warps) {
{% if shape.tokens.ragged %}
  if (p.served_from > 1) return;  // The call's first launch has filled them.
{% endif %}
  const u32 all = gridDim.x * gridDim.y * warps, count = requests{{ " + (p.offsets ? 2 : 0)" if shape.tokens.ragged }};
  const u32 parts = max(1, parts_of(all + 1, count) - 1);
#pragma unroll 1
  for (u32 i = (blockIdx.y * gridDim.x + blockIdx.x) * warps + own; i < count * parts; i += all) {
    const int index = parts == 1 ? i : parts_of(i + 1, parts) - 1;
{% if shape.tokens.ragged %}
    const Request r = index < requests ? read_request(p, index) : outside_offsets(p, requests, index == requests);
{% else %}
    const Request r = read_request(p, index);
{% endif %}
    if (!r.live) fill_heads(p, r, i - index * parts, parts);
  }
}
