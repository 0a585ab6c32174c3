{# Stores into the caller's arrays. #}
{% from "common/scale.cuh" import scale %}
// A row's largest logit and the sum of its weights. Bad data is a NaN sum, since fmaxf would swallow a NaN peak.
using Stats = float2;

INLINE float normaliser(const Params& p, Stats stats) {
  float factor = reciprocal_fast(stats.y);
{% if a.quantized %}
  factor *= WIDENING_LOSS * {{ scale("v_scale", "kv_head(p)") }};
{% endif %}
{% if fp8_output %}
  factor *= reciprocal_fast({{ scale("out_scale") }});
{% endif %}
  return stats.y == 0 ? 0 : factor;
}

INLINE void store_four(const Params& p, Out* to, float4 x) {
  const u32 low = pack2<Out>(x.x, x.y), high = pack2<Out>(x.z, x.w);
{% if fp8_output %}
  if (p.out_aligned) *reinterpret_cast<u32*>(to) = low | high << 16;
  else to[0].bits = low, to[1].bits = low >> 8, to[2].bits = high, to[3].bits = high >> 8;
{% else %}
  if (p.out_aligned) *reinterpret_cast<uint2*>(to) = {low, high};
  else to[0].bits = low, to[1].bits = low >> 16, to[2].bits = high, to[3].bits = high >> 16;
{% endif %}
}

INLINE Out* out_row(const Params& p, const Item& item, int row) {
  return p.out + offset_of(p.out_strides, item, query_of(item, row), head_of(p, item, row));
}

INLINE void store_lse(const Params& p, const Item& item, int row, Stats stats) {
  if (p.lse) p.lse[offset_of(p.lse_strides, item, query_of(item, row), head_of(p, item, row))] = (stats.x + log2_fast(stats.y)) * LN_2;
}

// Called by a warp. The numbers count a request's query heads, query by query, and wrap around once.
INLINE void fill_heads(const Params& p, const Request& r, u32 first, u32 end, u32 step) {
#pragma unroll 1
  for (u32 i = first; i < end; i += step) {
    const int query = min(i / Q_HEADS, i / Q_HEADS - r.queries), head = i % Q_HEADS;
    const float x = {{ "is_padding(p, r, query)" if beams else "r.length == 0" }} ? 0 : NOT_A_NUMBER;
#pragma unroll 1
    for (int column = lane() * 4; column < VALUE_SIZE; column += 128)
      store_four(p, p.out + offset_of(p.out_strides, r, query, head) + column, {x, x, x, x});
    if (p.lse && lane() == 0) p.lse[offset_of(p.lse_strides, r, query, head)] = x - INF;
  }
}

// The rows that belong to no item: zeros for padding, NaN for bad data. Each block lends `warps` warps.
INLINE void fill_idle_rows(const Params& p, u32 own, u32 warps) {
  const u32 first = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * warps + own;
  const u32 all = gridDim.x * gridDim.y * gridDim.z * warps;
#pragma unroll 1
  for (u32 index = first; index < p.slots; index += all) {
    const Slot slot = read_slot(p, index);
    const Request r = read_request(p, slot.request);
    const u32 rows = r.queries * GROUP, first_row = min(slot.first_row, rows);
    if (!r.live) fill_heads(p, r, first_row * KV_HEADS, min(first_row + slot.rows, rows) * KV_HEADS, 1);
  }
{% if not beams and not a.dense %}
  if (p.q_offsets) {
    // The rows after the last request's, and any before the first's.
    const u32 from = first_query_of(p, p.requests), to = p.total_queries + first_query_of(p, 0);
    fill_heads(p, Request{0, 0, p.total_queries}, from * Q_HEADS + first, to * Q_HEADS, all);
  }
{% endif %}
}
