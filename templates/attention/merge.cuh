{# The pieces of a split item meet in scratch memory. The last to arrive merges them, so no block waits for another. #}
struct Partial {
  float4 output[{{ tiling.partial_rows }}][VALUE_SIZE / 4];  // not yet divided by the sum
  Stats stats[2][{{ tiling.partial_rows }}];                 // of a piece, and of the group that it leads
};

{% if shape.batch_invariant %}
// Items that end in the share where they start take turns at one place. At most one other starts there.
INLINE u32 place_of(const Segment& s, int) { return blockIdx.x * 2 * gridDim.y + 2 * s.first_share + s.straddles; }
{% else %}
// A share holds at most two pieces of split items: one that it continues and one that it starts.
INLINE u32 place_of(const Segment& s, int piece) {
  return blockIdx.x * 2 * gridDim.y + 2 * s.first_share + max(2 * piece, 1);
}
{% endif %}
INLINE Partial& partial_of(const Params& p, const Segment& s, int piece) {
  return static_cast<Partial*>(p.partials)[place_of(s, piece){{ " * MOST_PIECES + piece" if shape.batch_invariant }}];
}

INLINE float4 scaled(float4 x, float by) { return {x.x * by, x.y * by, x.z * by, x.w * by}; }
INLINE float4 plus_scaled(float4 sum, float4 x, float by) {
  return {fmaf(x.x, by, sum.x), fmaf(x.y, by, sum.y), fmaf(x.z, by, sum.z), fmaf(x.w, by, sum.w)};
}

// Merges `count` pieces, `step` apart, in their order. The result goes to the caller, or in place of the first.
INLINE void merge_group(const Params& p, const Segment& s, int first, int count, int step, bool is_final) {
  // The time goes in round trips to L2, so a thread asks for many vectors at once.
  constexpr int VECTORS = {{ tiling.merge_vectors }}, AT_ONCE = VECTORS > 4 ? 2 : 8 / VECTORS;
  constexpr int ALL = VALUE_SIZE / 4, LANES = (ALL + VECTORS - 1) / VECTORS;
#pragma unroll 1
  for (u32 i = thread(); i < rows_of(s) * LANES; i += WORKERS) {
    const int row = i / LANES, column = i % LANES;
    const auto exists = [&](int v) { return ALL % VECTORS == 0 || column + v * LANES < ALL; };
    Stats total = {LOWEST, 0};
    float4 sum[VECTORS] = {};
#pragma unroll 1
    for (int next = 0; next < count; next += AT_ONCE) {
      Stats stats[AT_ONCE];
      float4 output[AT_ONCE][VECTORS]{{ " = {}" if shape.value_size // 4 % tiling.merge_vectors }};
      float peak = total.x;
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n) {
        const Partial& partial = partial_of(p, s, first + min(next + n, count - 1) * step);
        stats[n] = partial.stats[step > 1][row];
#pragma unroll
        for (int v = 0; v < VECTORS; ++v)
          if (exists(v)) output[n][v] = partial.output[row][column + v * LANES];
        peak = fmaxf(peak, stats[n].x);
      }
      const float correction = exp2_fast(total.x - peak);
      total = {peak, total.y * correction};
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) sum[v] = scaled(sum[v], correction);
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n) {
        const float weight = next + n < count ? exp2_fast(stats[n].x - peak) : 0;
        total.y = fmaf(stats[n].y, weight, total.y);
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) sum[v] = plus_scaled(sum[v], output[n][v], weight);
      }
    }
    if (is_final) {
      const float factor = normaliser(p, total);
#pragma unroll
      for (int v = 0; v < VECTORS; ++v)
        if (exists(v)) store_four(p, out_row(p, s, row) + (column + v * LANES) * 4, scaled(sum[v], factor));
      if (column == 0) store_lse(p, s, row, total);
    } else {
      Partial& merged = partial_of(p, s, first);
#pragma unroll
      for (int v = 0; v < VECTORS; ++v)
        if (exists(v)) merged.output[row][column + v * LANES] = sum[v];
      if (column == 0) merged.stats[1][row] = total;
    }
  }
}

// One block merging hundreds of pieces would take as long as reading them, so beyond 32 there are two levels.
INLINE void merge_pieces(const Params& p, const Segment& s, int piece) {
  const int bits = s.pieces <= 32 || s.pieces > 320 ? 5 : 4, group = 1 << bits;
  int first = piece & -group, count = min(group, s.pieces - first), step = 1;
#pragma unroll 1
  while (true) {
    u32* counter = p.counters + 2 * place_of(s, first) + (step > 1);
    sync_workers();
    if (!sync_workers_any(thread() == 0 && count_arrival(counter, count - 1) == count - 1)) return;
    const bool is_final = step > 1 || s.pieces <= group;
    merge_group(p, s, first, count, step, is_final);
    if (is_final) return;
    first = 0, count = (s.pieces + group - 1) >> bits, step = group;
  }
}
