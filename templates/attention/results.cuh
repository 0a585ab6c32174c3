{# Stores results in the caller's arrays. #}
{% from "common/scale.cuh" import scale %}
// These are a row's running maximum and the sum of its weights. Bad data gives a NaN sum, since fmaxf would swallow a NaN
// maximum.
using Stats = float2;

INLINE float natural_log_of_sum(Stats stats) { return (stats.x + log2_fast(stats.y)) * LN_2; }

{% if shape.sinks %}
{% include "common/sinks.cuh" %}

// A sink above 2e38 would overflow in base 2. It gets a maximum that no logit reaches, so every other weight is 0, and it
// travels through the merges in place of the sum.
INLINE Stats stats_of_sink(float sink) {
  if (sink > 2e38f) return {LARGEST_FLOAT, sink};
  const float logit = sink * LOG2_E;
  if (logit >= LOWEST) return {logit, 1};
  return {LOWEST, logit < LOWEST ? 0 : NOT_A_NUMBER};
}
INLINE float log_sum_exp(Stats stats) { return stats.x == LARGEST_FLOAT ? stats.y : natural_log_of_sum(stats); }
{% else %}
INLINE float sink_of(const Params&, int) { return -INF; }
INLINE Stats stats_of_sink(float) { return {LOWEST, 0}; }
INLINE float log_sum_exp(Stats stats) { return natural_log_of_sum(stats); }
{% endif %}

{% if shape.tokens.grouped %}
// The prefix pass leaves its results as partial ones.
INLINE float normaliser(const Params&, const Item&, Stats) { return 1; }
INLINE void store_four(const Params&, Out* to, float4 x) { *reinterpret_cast<float4*>(to) = x; }

INLINE Out* out_row(const Params& p, const Item& item, int row) {
  return carried_row(p, item.first_query + query_of(item, row), head_of(item, row));
}

INLINE void store_lse(const Params& p, const Item& item, int row, Stats stats) {
  *reinterpret_cast<Stats*>(out_row(p, item, row) + VALUE_SIZE) = stats;
}
{% else %}
INLINE float normaliser(const Params& p, const Item& item, Stats stats) {
  float factor = reciprocal_fast(stats.y);
  factor *= value_factor(p, item);
{% if shape.fp8_output %}
  factor *= reciprocal_fast({{ scale("out_scale") }});
{% endif %}
  return stats.y == 0 ? 0 : factor;
}

INLINE void store_four(const Params& p, Out* to, float4 x) {
  const u32 low = pack2<Out>(x.x, x.y), high = pack2<Out>(x.z, x.w);
{% if shape.fp8_output %}
  if (p.out_aligned) *reinterpret_cast<u32*>(to) = low | high << 16;
  else to[0].bits = low, to[1].bits = low >> 8, to[2].bits = high, to[3].bits = high >> 8;
{% else %}
  if (p.out_aligned) *reinterpret_cast<uint2*>(to) = {low, high};
  else to[0].bits = low, to[1].bits = low >> 16, to[2].bits = high, to[3].bits = high >> 16;
{% endif %}
}

INLINE Out* out_row(const Params& p, const Item& item, int row) {
  return p.out + row_offset(p, p.out_strides, item, row);
}

INLINE void store_lse(const Params& p, const Item& item, int row, Stats stats) {
  if (p.lse) p.lse[row_offset(p, p.lse_strides, item, row)] = log_sum_exp(stats);
}
{% endif %}
