{# Joins the softmax statistics of a split's warps, and the sink. #}
// Other warps can read the statistics only after a barrier.
INLINE void share_stats(const Softmax& softmax) {
  for_own_rows([&](int row) {
    const float sum = row_sum(softmax.sum[row]);
    if (leads_row()) shared().stats[token_warp()][own_row(row)] = {softmax.running_max[row], sum};
  });
}

// Returns a row's statistics over all token warps. Only the first split includes the sink.
INLINE Stats join_stats(const Params& p, const Item& item, Split split, const Rows& rows, int row{{ ", const PrefixResult& prefix" if shape.joins_prefixes }}) {
  Stats sink = stats_of_sink(-INF);
{% if shape.sinks %}
  if (p.sinks && split.index == 0) sink = stats_of_sink(sink_of(p, head_of(item, row)));
{% endif %}
  if (is_invalid_row(rows.invalid, item, row)) return {sink.x, is_padding(p, item, query_of(item, row)) ? sink.y : NOT_A_NUMBER};
  Stats total = { {{- "fmaxf(sink.x, prefix.stats.x)" if shape.joins_prefixes else "sink.x" }}, 0};
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w) total.x = fmaxf(total.x, shared().stats[w][row].x);
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w)
    total.y += shared().stats[w][row].y * exp2_fast(shared().stats[w][row].x - total.x);
{% if shape.sinks %}
  total.y += sink.y * exp2_fast(sink.x - total.x);
{% endif %}
{% if shape.joins_prefixes %}
  total.y += prefix.stats.y * prefix.weight(total);
{% endif %}
  if (is_invalid_item(rows.invalid)) total.y = NOT_A_NUMBER;
  return total;
}

// Returns the factor that rescales a token warp's output to the maximum over all of them.
INLINE float warp_weight(const Item& item, const Rows& rows, int row, int warp, Stats total) {
  return is_invalid_row(rows.invalid, item, row) ? 0 : exp2_fast(shared().stats[warp][row].x - total.x);
}
