{# Ends a piece: joins the warps' stats, stores the output, and merges where the item was split. #}
// A row's stats over all token warps. The sink joins the first piece alone.
INLINE Stats join_stats(const Params& p, const Item& item, Piece piece, const Rows& rows, int row) {
  const Stats sink = stats_of_sink(piece.index == 0 ? sink_of(p, head_of(item, row)) : -INF);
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

INLINE void finish_piece(const Params& p, const Segment& s, Piece piece, const Rows& rows, const Softmax& softmax,
    Output& output{{ ", u8* spent_stage" if tiling.token_warps > 1 }}) {
  const bool speaks = leads_row();
  for_own_rows([&](int row) {
    const float sum = row_sum(softmax.sum[row]);
    if (speaks) shared().stats[token_warp()][own_row(row)] = {softmax.peak[row], sum};
  });
  sync_workers();
  const Segment* next = segment_after(s, piece);
{% if not shape.append %}{# A kernel that writes the cache admits no other: see ptx/grid_dependency.cuh. #}
  if (!next && is_done(shared().cursor)) admit_next_kernel();
{% endif %}
{% if tiling.prefetches_queries %}
  if (next && p.q_aligned) start_queries(p, *next);
{% endif %}
  float factor[OWN_ROWS];
  for_own_rows([&](int own) {
    const int row = own_row(own);
    const Stats total = join_stats(p, s, piece, rows, row);
    factor[own] = exp2_fast(shared().stats[token_warp()][row].x - total.x);
    if (loses_row(rows.spoilt, s, row)) factor[own] = 0;
    if (s.pieces == 1) factor[own] *= normaliser(p, s, total);
    if (!speaks || token_warp() > 0 || row >= rows_of(s)) return;
    if (s.pieces == 1) store_lse(p, s, row, total);
    else partial_of(p, s, piece.index).stats[0][row] = total;
  });
  store_output(p, s, piece, output, factor{{ ", spent_stage" if tiling.token_warps > 1 }});
  if (s.pieces > 1) hand_in_piece(p, s, piece.index);
}
