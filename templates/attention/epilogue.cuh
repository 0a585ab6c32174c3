{# The epilogue ends a split. It joins the warps' softmax statistics, stores the output, and merges an item that has
   several splits. #}
INLINE void finish_split(const Params& p, const Segment& listed, Split split, const Rows& rows, const Softmax& softmax,
    Output& output{{ ", u8* spent_stage" if tiling.token_warps > 1 }}) {
{% if tiling.family == "wgmma" %}
  const Segment s = listed;  // The scores' registers are free now, and every later use would wait for shared memory.
{% else %}
  const Segment& s = listed;
{% endif %}
  share_stats(softmax);
  const bool is_last = !segment_after(listed, split) & is_done(shared().cursor);
{% if tiling.stores_by_warp %}
  sync_warp();
{% else %}
  sync_workers();
  start_next_queries(p, listed, split);
{% endif %}
  if (is_last) admit_next_kernel_if_safe();
{% if tiling.token_warps > 1 %}
  store_output(p, s, split, rows, output, spent_stage);
{% else %}
  float factor[OWN_ROWS];
  {% if shape.joins_prefixes %}
  PrefixResult prefixes[OWN_ROWS];
  float prefix_factor[OWN_ROWS];
  for_own_rows([&](int own) { prefixes[own] = {p, s, split, own_row(own)}; });
  {% endif %}
  for_own_rows([&](int own) {
    const int row = own_row(own);
    const Stats total = join_stats(p, s, split, rows, row{{ ", prefixes[own]" if shape.joins_prefixes }});
    factor[own] = warp_weight(s, rows, row, 0, total);
    if (s.splits == 1) factor[own] *= normaliser(p, s, total);
  {% if shape.joins_prefixes %}
    prefix_factor[own] = prefixes[own].weight(total) * (s.splits == 1 ? normaliser(p, s, total) : 1);
  {% endif %}
    if (!leads_row() || row >= rows_of(s)) return;
    if (s.splits == 1) store_lse(p, s, row, total);
    else partial_of(p, s, split.index).stats[0][row] = total;
  });
  store_output(p, s, split, output, factor{{ ", prefixes, prefix_factor" if shape.joins_prefixes }});
{% endif %}
{% if tiling.stores_by_warp %}
  sync_workers();
{% endif %}
  if (s.splits > 1) publish_split(p, s, split.index);
}
