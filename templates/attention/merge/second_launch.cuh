{# Wide partial results are merged by a second launch on the same grid. Each block takes a part of the items that it worked
   on. #}
// For the second launch, a block saves the segment that it continued and the one that it started.
INLINE Segment& saved_segment(const Params& p, bool started) {
  return static_cast<Partial*>(p.partials)[2 * (blockIdx.y * gridDim.x + blockIdx.x) + started].saved_segment;
}

INLINE void clear_saved_segments(const Params& p) {
  if (p.partials && thread() == 0) saved_segment(p, false).splits = saved_segment(p, true).splits = 0;
}

INLINE void publish_split(const Params& p, const Segment& s, int split) {
  if (thread() == 0) saved_segment(p, split == 0) = s;
}

// An item's vectors are divided among the blocks of its splits. With many splits, up to 8 lanes share a vector.
INLINE void merge_part(const Params& p, const Segment& s) {
  constexpr int AT_ONCE = 12;
  constexpr u32 ALL = VALUE_SIZE / 4;
  const u32 vectors = rows_of(s) * ALL, each = (vectors + s.splits - 1) / s.splits, end = min(vectors, (s.split + 1) * each);
  const u32 bits = 32 - __clz(min((s.splits - 1) / AT_ONCE, 7)), way = lane() >> 5 - bits;
#pragma unroll 1
  for (u32 first = s.split * each + (warp() * 32 >> bits); first < end; first += THREADS >> bits) {
    const u32 own = first + lane() % (32 >> bits), row = min(own, end - 1) / ALL, column = min(own, end - 1) % ALL;
    Merged<1> merged;
    merged.add<AT_ONCE>((s.splits - 1 - way >> bits) + 1, [&](int n, float4 (&output)[1]) {
      const Partial& partial = partial_of(p, s, way + (n << bits));
      output[0] = partial.four_columns(row, column);
      return partial.stats[0][row];
    });
    float4& sum = merged.sum[0];
#pragma unroll 1
    for (u32 step = 32 >> bits; step < 32; step *= 2) {
      const auto other = [&](float x) { return __shfl_xor_sync(ALL_LANES, x, step); };
      merged.raise_max(fmaxf(merged.total.x, other(merged.total.x)));
      merged.total.y += other(merged.total.y);
      sum = plus_scaled(sum, {other(sum.x), other(sum.y), other(sum.z), other(sum.w)}, 1.f);
    }
    if (way || own >= end) continue;
    store_four(p, out_row(p, s, row) + column * 4, scaled(sum, normaliser(p, s, merged.total)));
    if (column == 0) store_lse(p, s, row, merged.total);
  }
}

// A large batch usually has few splits for an item. A thread then takes many vectors at once.
INLINE void merge_part_of_few(const Params& p, const Segment& s) {
  constexpr u32 VECTORS = {{ 8 if shape.value_size % 32 == 0 else 2 }}, LANES = VALUE_SIZE / 4 / VECTORS;
  const u32 all = rows_of(s) * LANES, each = (all + s.splits - 1) / s.splits;
#pragma unroll 1
  for (u32 i = s.split * each + thread(); i < min(all, (s.split + 1) * each); i += THREADS) {
    const u32 row = i / LANES, column = i % LANES;
    Merged<VECTORS> merged;
    merged.add<2>(s.splits, [&](int n, float4 (&output)[VECTORS]) {
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) output[v] = partial_of(p, s, n).four_columns(row, column + v * LANES);
      return partial_of(p, s, n).stats[0][row];
    });
    const float factor = normaliser(p, s, merged.total);
#pragma unroll
    for (int v = 0; v < VECTORS; ++v)
      store_four(p, out_row(p, s, row) + (column + v * LANES) * 4, scaled(merged.sum[v], factor));
    if (column == 0) store_lse(p, s, row, merged.total);
  }
}

INLINE void merge_saved_segments(const Params& p) {
  constexpr int FEW = 4;
  admit_next_kernel();
  const int splits[2] = {saved_segment(p, false).splits, saved_segment(p, true).splits};  // One round trip brings both.
#pragma unroll 1
  for (int started = 0; started < 2; ++started) {
    if (!(started ? splits[1] : splits[0])) continue;
    const Segment s = saved_segment(p, started);
    if (s.splits > FEW) merge_part(p, s);
    else merge_part_of_few(p, s);
  }
}
