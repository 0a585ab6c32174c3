{# A warp that saw every token of its rows stores them from its registers, a pair of columns at a time. #}
template <class Visit> INLINE void each_pair(Visit visit) {
#pragma unroll
  for (int n = 0; n < OWN_PAIRS; ++n)
    if (VALUE_SIZE == COLUMN_WARPS * WARP_COLUMNS || first_column() + pair_column(n) < VALUE_SIZE) visit(n);
}

{% if tiling.stores_vectors %}
// The whole warp calls this. Without the transpose, a row's lanes would fill only half a sector.
INLINE void store_vectors(void* row, const u32 (&pairs)[OWN_PAIRS], bool exists) {
  uint4 columns[OWN_PAIRS / ROW_LANES];
#pragma unroll
  for (int n = 0; n < OWN_PAIRS; n += ROW_LANES)
    columns[n / ROW_LANES] = transpose_among_four(pairs[n], pairs[n + 1], pairs[n + 2], pairs[n + 3]);
  const u32 first = gathered_column();
#pragma unroll
  for (int n = 0; n < OWN_PAIRS; n += ROW_LANES)
    if (exists && (VALUE_SIZE == COLUMN_WARPS * WARP_COLUMNS || first + 8 * n < VALUE_SIZE))
      *reinterpret_cast<uint4*>(static_cast<u16*>(row) + first + 8 * n) = columns[n / ROW_LANES];
}

{% endif %}
{% if tiling.packs_partials %}
// The whole warp calls this. Its columns of a row share one power of two.
template <class Pair> INLINE void store_packed(Partial& partial, int row, bool exists, Pair pair) {
  float largest = 0;
  each_pair([&](int n) { largest = fmaxf(largest, fmaxf(fabsf(pair(n).x), fabsf(pair(n).y))); });
  const F16Range range(__float_as_uint(row_max(largest)) >> 23);
  if (exists && leads_row_in_warp()) partial.scales[row][column_warp()] = range.down;
  u32 pairs[OWN_PAIRS];
#pragma unroll
  for (int n = 0; n < OWN_PAIRS; ++n) pairs[n] = pack2<f16>(pair(n).x * range.up, pair(n).y * range.up);
  store_vectors(partial.output[row], pairs, exists);
}

{% endif %}
INLINE void store_output(const Params& p, const Segment& s, Split split, Output& output,
    const float (&factor)[OWN_ROWS]{{ ", const PrefixResult (&prefixes)[OWN_ROWS], const float (&prefix_factor)[OWN_ROWS]" if shape.joins_prefixes }}) {
  for_own_rows([&](int own) {
    const int row = own_row(own);
    const bool exists = row < rows_of(s);
    if (!__any_sync(ALL_LANES, exists)) return;
    const auto pair = [&](int n) {
{% if shape.joins_prefixes %}
      const float2 x = pair_at(output, own, n), carried = prefixes[own].at<float2>(first_column() + pair_column(n));
      return float2{fmaf(carried.x, prefix_factor[own], x.x * factor[own]), fmaf(carried.y, prefix_factor[own], x.y * factor[own])};
{% else %}
      return float2{pair_at(output, own, n).x * factor[own], pair_at(output, own, n).y * factor[own]};
{% endif %}
    };
{% if shape.tokens.grouped %}
    float* to = s.splits > 1 ? reinterpret_cast<float*>(partial_of(p, s, split.index).output[row]) : out_row(p, s, row);
    if (exists) each_pair([&](int n) { *reinterpret_cast<float2*>(to + first_column() + pair_column(n)) = pair(n); });
{% else %}
{% if tiling.packs_partials %}
    if (s.splits > 1) return store_packed(partial_of(p, s, split.index), row, exists, pair);
{% else %}
    if (s.splits > 1) {
      float* to = reinterpret_cast<float*>(partial_of(p, s, split.index).output[row]) + first_column();
      if (exists) each_pair([&](int n) { *reinterpret_cast<float2*>(to + pair_column(n)) = pair(n); });
      return;
    }
{% endif %}
    u32 pairs[OWN_PAIRS];
#pragma unroll
    for (int n = 0; n < OWN_PAIRS; ++n) pairs[n] = pack2<Out>(pair(n).x, pair(n).y);
    Out* to = out_row(p, s, row);
{% if tiling.stores_vectors %}
    if (p.out_aligned) return store_vectors(to, pairs, exists);
{% endif %}
    if (!exists) return;
    to += first_column();
{% if not tiling.stores_vectors %}
    if (p.out_aligned) return each_pair([&](int n) {
      *reinterpret_cast<{{ "u16" if shape.fp8_output else "u32" }}*>(to + pair_column(n)) = pairs[n];
    });
{% endif %}
#pragma unroll 1
    for (int half = 0; half < 2; ++half) each_pair([&](int n) {
      to[pair_column(n) + half].bits = pairs[n] >> half * 8 * sizeof(Out);
    });
{% endif %}
  });
}
