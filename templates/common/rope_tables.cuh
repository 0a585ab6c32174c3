{# Reads the block Tables of xqajit/ops/rope/tables.py. Needs numbers.cuh and Params. #}
{% from "common/any_float.cuh" import return_any_float %}
INLINE float table_entry(const Params& p, const void* table, i64 at) {
{{ return_any_float("table", "p.rope_type", "at") }}
}

// Returns the cosine and the sine. A position outside the tables is bad data.
INLINE float2 tabled_rotation(const Params& p, i64 position, int pair) {
  if (u64(position) >= u64(p.rope_positions)) return {NOT_A_NUMBER, NOT_A_NUMBER};
  return {table_entry(p, p.rope_cos, position * p.rope_strides[0] + pair),
          table_entry(p, p.rope_sin, position * p.rope_strides[1] + pair)};
}
