{# Turns products into logits, with the scale, the soft cap, ALiBi, a variant and the masks. Most tiles need none of it. #}
{% if shape.alibi %}
INLINE void add_alibi(const Params& p, const Item& item, const Tile& tile, Scores& scores, int row) {
  const int query = query_of(item, own_row(row)), position = position_of(p, item, query);
  const float slope = p.alibi_slopes[sequence_of(p, item, query) * p.alibi_stride + head_of(item, own_row(row))] * NATURAL_TO_LOGIT;
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) {
    const float ahead = key_position(p, item, tile.start + own_token(i)) - position;
    scores.at(row, i) += slope * {{ "(p.lookahead ? -fabsf(ahead) : ahead)" if shape.draft_mask else "-fabsf(ahead)" }};
  }
}
{% endif %}
{% if shape.mask_dtype %}

INLINE void apply_mask(const Params& p, const Item& item, const Tile& tile, Scores& scores, int row) {
  const auto* mask = p.mask + row_offset(p, p.mask_strides, item, own_row(row));
  const auto first_entry = *mask;  // A mask that is broadcast over the keys has only this entry.
  const int first = tile.start + own_token(0), left = p.mask_length - first;
  for_own_entries(mask + first, left, first_entry, [&](int i, MaskEntry entry) {
  {% if shape.mask_dtype == "bool" %}
    if (!entry) scores.at(row, i) = -INF;
  {% else %}
    // A type's extremes must stay finite, and in order: a row of nothing but the lowest attends to all keys alike.
    const float added = to_float(entry), beyond = {{ "1.8e38f" if shape.natural_logits else "2.7e38f" }};
    scores.at(row, i) += fabsf(added) > 2e38f ? fmaf(added, 0.1f, copysignf(beyond, added)) : added * NATURAL_TO_LOGIT;
  {% endif %}
  });
}
{% endif %}

// A main loop that would wait for is_open() between its products and its softmax works that out ahead.
INLINE void make_logits(const Params& p, const Item& item, const Tile& tile, bool open, const Rows& rows, Scores& scores) {
  if (rows.scales_first) {
    for_own_rows([&](int row) {
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) scores.at(row, i) *= rows.scale[row];
    });
{% if shape.softcap %}
    if (p.softcap) for_own_rows([&](int row) {
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) scores.at(row, i) = p.softcap * tanh_fast(scores.at(row, i));
    });
{% endif %}
{% if shape.alibi %}
    if (p.alibi_slopes) for_own_rows([&](int row) { add_alibi(p, item, tile, scores, row); });
{% endif %}
  }
{% if shape.mask_dtype %}
  for_own_rows([&](int row) { apply_mask(p, item, tile, scores, row); });
{% endif %}
{% if variant %}
  for_own_rows([&](int row) {
#pragma unroll
    for (int i = 0; i < OWN_TOKENS; ++i) {
      const int position = key_position(p, item, tile.start + own_token(i));
      scores.at(row, i) = apply_variant(p, rows.varied[row], scores.at(row, i), {{ "max(position, 0)" if shape.draft_mask else "position" }});
    }
  });
{% endif %}
  if (!open) for_own_rows([&](int row) { hide_unseen(p, item, tile, scores, row); });
}

INLINE void make_logits(const Params& p, const Item& item, const Tile& tile, const Rows& rows, Scores& scores) {
  make_logits(p, item, tile, is_open(item, tile), rows, scores);
}
