{# In skip-softmax, the whole block decides from a tile's logits whether its values are worth reading. #}
struct Skipper {
  float margin;          // It is in logits, and −inf while the sequence is shorter than the factor.
  float running_max[OWN_ROWS];  // It covers all token warps.

  INLINE Skipper(const Params& p, const Item& item) {
    margin = item.length < p.skip_factor ? -INF : log2_fast(p.skip_factor) - log2_fast(item.length);
    margin *= 1 / LOGIT_TO_BASE_2;
    for_own_rows([&](int row) { running_max[row] = {{ "-INF" if shape.natural_logits else "LOWEST" }}; });
  }

  INLINE bool matters(const Item& item, Scores& logits) {
    for_own_rows([&](int row) {
      const float largest = row_max(lane_max(logits, row));
      if (leads_row()) shared().stats[token_warp()][own_row(row)].x = largest;
    });
    sync_workers();
    bool needed = false;
    for_own_rows([&](int row) {
#pragma unroll
      for (int w = 0; w < TOKEN_WARPS; ++w) running_max[row] = fmaxf(running_max[row], shared().stats[w][own_row(row)].x);
      if (own_row(row) >= rows_of(item) || !has_query(item, query_of(item, own_row(row)))) return;
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) needed |= !(logits.at(row, i) < running_max[row] + margin);  // A NaN counts as needed.
    });
    return sync_workers_any(needed);
  }
};
