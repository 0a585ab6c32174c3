{# Fused RoPE finds each pair's columns and angle, and rotates the queries in shared memory. #}
{% from "common/indices.cuh" import index_at %}
{% set mrope = shape.mrope %}
{% include "common/rotation.cuh" %}
{% if shape.rope_tables %}

{% include "common/rope_tables.cuh" %}
{% endif %}

// Pairs beyond the rotated ones are neighbours, so that the pairs cover the head.
INLINE int2 columns_of_pair(const Params& p, int pair) {
{% if shape.rope_style == "neox" %}
  if (pair < p.rotary_pairs) return {pair, pair + p.rotary_pairs};
{% endif %}
  return {2 * pair, 2 * pair + 1};
}

// `position` is the query's own, which the caller's positions override.
INLINE float2 rotation_of(const Params& p, const Item& item, int query, i64 position, int pair) {
  if (p.positions) {
    const i64 at = offset_of(p, p.position_strides, item, query, 0){{ " + (axes_from(p.pair_axes, pair) & 3) * p.axis_stride" if mrope }};
    position = {{ index_at("positions", "at") }};
  }
  return {{ "tabled_rotation(p, position, pair)" if shape.rope_tables else "rotation(p.turns[pair], position, p.rope_factor)" }};
}

INLINE void rotate_queries(const Params& p, const Item& item) {
  using Staged = {{ "Operand" if shape.q_dtype == "float8_e4m3" else "Query" }};
#pragma unroll 1
  for (u32 i = thread(); i < rows_of(item) * (KEY_SIZE / 2); i += WORKERS) {
    const int row = i / (KEY_SIZE / 2), pair = i % (KEY_SIZE / 2);
    if (pair >= p.rotary_pairs) continue;
    const int2 columns = columns_of_pair(p, pair);
    Staged& first = *reinterpret_cast<Staged*>(shared().queries + QueryTile::byte(row, columns.x * 2));
    Staged& second = *reinterpret_cast<Staged*>(shared().queries + QueryTile::byte(row, columns.y * 2));
    const int query = query_of(item, row);
    const float2 turned = rotate(to_float(first), to_float(second), rotation_of(p, item, query, position_of(p, item, query), pair));
    first = from_float<Staged>(turned.x);
    second = from_float<Staged>(turned.y);
  }
}
