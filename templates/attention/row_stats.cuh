{# A piece's softmax, from its warps' parts and the sink. #}
// Only after a barrier can other warps read them.
INLINE void share_stats(const Softmax& softmax) {
  for_own_rows([&](int row) {
    const float sum = row_sum(softmax.sum[row]);
    if (leads_row()) shared().stats[token_warp()][own_row(row)] = {softmax.peak[row], sum};
  });
}

// A row's stats over all token warps. The sink joins the first piece alone.
INLINE Stats join_stats(const Params& p, const Item& item, Piece piece, const Rows& rows, int row) {
  Stats sink = stats_of_sink(-INF);
{% if shape.sinks %}
  if (p.sinks && piece.index == 0) sink = stats_of_sink(sink_of(p, head_of(item, row)));
{% endif %}
  if (loses_row(rows.spoilt, item, row)) return {sink.x, is_padding(p, item, query_of(item, row)) ? sink.y : NOT_A_NUMBER};
  Stats total = {sink.x, 0};
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w) total.x = fmaxf(total.x, shared().stats[w][row].x);
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w)
    total.y += shared().stats[w][row].y * exp2_fast(shared().stats[w][row].x - total.x);
{% if shape.sinks %}
  total.y += sink.y * exp2_fast(sink.x - total.x);
{% endif %}
  if (spoils_item(rows.spoilt)) total.y = NOT_A_NUMBER;
  return total;
}

// What brings a token warp's output to the peak that all have in common.
INLINE float warp_weight(const Item& item, const Rows& rows, int row, int warp, Stats total) {
  return loses_row(rows.spoilt, item, row) ? 0 : exp2_fast(shared().stats[warp][row].x - total.x);
}
