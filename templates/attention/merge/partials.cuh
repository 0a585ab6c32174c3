{# An item with several splits leaves a partial result for each in scratch memory, and these are then merged. #}
struct Partial {
{% if tiling.packs_partials %}
  alignas(16) u16 output[{{ tiling.partial_rows }}][VALUE_SIZE];  // It is float16, and not yet divided by the sum.
  Stats stats[1][{{ tiling.partial_rows }}];
  float scales[{{ tiling.partial_rows }}][COLUMN_WARPS];          // Each warp's part of a row is in units of this power of two.

  INLINE float4 four_columns(u32 row, u32 vector) const {
    const uint2 bits = reinterpret_cast<const uint2*>(output[row])[vector];
    const float2 low = unpack2<f16>(bits.x), high = unpack2<f16>(bits.y);
    const float scale = scales[row][vector / (WARP_COLUMNS / 4)];
    return {low.x * scale, low.y * scale, high.x * scale, high.y * scale};
  }
{% else %}
  float4 output[{{ tiling.partial_rows }}][VALUE_SIZE / 4];  // It is not yet divided by the sum.
  Stats stats[2][{{ tiling.partial_rows }}];                 // A split has its own, and those of the group that it leads.

  INLINE float4 four_columns(u32 row, u32 vector) const { return output[row][vector]; }
{% endif %}
{% if tiling.separate_merge_launch %}
  Segment saved_segment;  // This belongs to the block, and not to the split that is stored here: see saved_segment().
{% endif %}
};
static_assert(sizeof(Partial) <= {{ tiling.partial_bytes }}, "the launch allocates less");

{% if shape.batch_invariant %}
INLINE u32 partial_index_of(const Segment& s, int) { return s.partial_index; }
{% else %}
// A share leaves at most two partial results: of an item that it continues, and of one that it starts.
INLINE u32 partial_index_of(const Segment& s, int split) { return s.partial_index + max(2 * split, 1); }
{% endif %}
INLINE Partial& partial_of(const Params& p, const Segment& s, int split) {
  return static_cast<Partial*>(p.partials)[partial_index_of(s, split){{ " * MOST_SPLITS + split" if shape.batch_invariant }}];
}

INLINE float4 scaled(float4 x, float by) { return {x.x * by, x.y * by, x.z * by, x.w * by}; }
INLINE float4 plus_scaled(float4 sum, float4 x, float by) {
  return {fmaf(x.x, by, sum.x), fmaf(x.y, by, sum.y), fmaf(x.z, by, sum.z), fmaf(x.w, by, sum.w)};
}

// This sums VECTORS times four columns of one row over an item's splits.
template <int VECTORS> struct Merged {
  Stats total = {LOWEST, 0};
  float4 sum[VECTORS] = {};

  INLINE void raise_max(float running_max) {
    const float correction = exp2_fast(total.x - running_max);
    total = {running_max, total.y * correction};
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) sum[v] = scaled(sum[v], correction);
  }

  // Adds `count` splits in their order. The time goes in round trips to L2, so it asks for AT_ONCE of them at once.
  template <int AT_ONCE, class Load> INLINE void add(int count, Load load) {
#pragma unroll 1
    for (int next = 0; next < count; next += AT_ONCE) {
      Stats stats[AT_ONCE];
      float4 output[AT_ONCE][VECTORS] = {};
      float running_max = total.x;
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n) {
        stats[n] = load(min(next + n, count - 1), output[n]);
        running_max = fmaxf(running_max, stats[n].x);
      }
      raise_max(running_max);
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n) {
        const float weight = next + n < count ? exp2_fast(stats[n].x - running_max) : 0;
        total.y = fmaf(stats[n].y, weight, total.y);
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) sum[v] = plus_scaled(sum[v], output[n][v], weight);
      }
    }
  }
};
