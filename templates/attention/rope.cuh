{% include "common/rotation.cuh" %}

// Pairs beyond the rotated ones are neighbours, so that the pairs cover the head.
INLINE int2 columns_of_pair(const Params& p, int pair) {
{% if a.rope_style == "neox" %}
  if (pair < p.rotary_pairs) return {pair, pair + p.rotary_pairs};
{% endif %}
  return {2 * pair, 2 * pair + 1};
}

INLINE float2 rotation_of(const Params& p, const Item& item, int query, int pair) {
  i64 position = position_of(p, item, query);
  if (p.positions) {
    const i64 at = offset_of(p.position_strides, item, query, 0);
    position = p.wide_positions ? __ldg(static_cast<const i64*>(p.positions) + at) : __ldg(static_cast<const int*>(p.positions) + at);
  }
  return rotation(p.turns[pair], position, p.rope_factor);
}
