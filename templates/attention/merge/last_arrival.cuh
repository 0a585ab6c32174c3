{# The last block to finish a split merges the item, so no block waits for another. #}
// This is no generic lambda, since NVRTC 13.0 and older take those for host code.
template <int VECTORS, int LANES, class Visit> INLINE void each_vector(int column, Visit visit) {
  constexpr int ALL = VALUE_SIZE / 4;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v)
    if (ALL % VECTORS == 0 || column + v * LANES < ALL) visit(v, column + v * LANES);
}

// Merges `count` splits, `step` apart, in their order. The result goes to the caller, or in place of the first.
INLINE void merge_group(const Params& p, const Segment& s, int first, int count, int step, bool is_final) {
  constexpr int FEW = {{ [4, tiling.merged_at_once] | min }};
  constexpr int VECTORS = {{ tiling.merge_vectors }}, ALL = VALUE_SIZE / 4, LANES = (ALL + VECTORS - 1) / VECTORS;
#pragma unroll 1
  for (u32 i = thread(); i < rows_of(s) * LANES; i += WORKERS) {
    const int row = i / LANES, column = i % LANES;
    Merged<VECTORS> merged;
    const auto load = [&](int n, float4 (&output)[VECTORS]) {
      const Partial& partial = partial_of(p, s, first + n * step);
      each_vector<VECTORS, LANES>(column, [&](int v, int at) { output[v] = partial.output[row][at]; });
      return partial.stats[step > 1][row];
    };
    if (count <= FEW) merged.add<FEW>(count, load);
    else merged.add<{{ tiling.merged_at_once }}>(count, load);
    if (is_final) {
      const float factor = normaliser(p, s, merged.total);
      each_vector<VECTORS, LANES>(column, [&](int v, int at) {
        store_four(p, out_row(p, s, row) + at * 4, scaled(merged.sum[v], factor));
      });
      if (column == 0) store_lse(p, s, row, merged.total);
    } else {
      Partial& leader = partial_of(p, s, first);
      each_vector<VECTORS, LANES>(column, [&](int v, int at) { leader.output[row][at] = merged.sum[v]; });
      if (column == 0) leader.stats[1][row] = merged.total;
    }
  }
}

// One block merging hundreds of splits would take as long as reading them, so beyond two round trips there are two levels.
INLINE void publish_split(const Params& p, const Segment& s, int split) {
  constexpr int TRIP = 17;  // One round trip loads this many splits. Two hold the 33 shares that 8 KV heads have on an H100.
  const int group = s.splits <= 2 * TRIP || s.splits > TRIP * TRIP ? 2 * TRIP : TRIP;
  const auto group_of = [&](u32 number) { return number / TRIP >> (group == 2 * TRIP); };
  int first = group_of(split) * group, count = min(group, s.splits - first), step = 1;
#pragma unroll 1
  while (true) {
    u32* counter = p.counters + 2 * partial_index_of(s, first) + (step > 1);
    sync_workers();
    if (!sync_workers_any(thread() == 0 && count_arrival(counter, count - 1) == count - 1)) return;
    const bool is_final = step > 1 || s.splits <= group;
    merge_group(p, s, first, count, step, is_final);
    if (is_final) return;
    first = 0, count = group_of(s.splits - 1) + 1, step = group;
  }
}
