{# The output's accumulators, where a thread has the same rows as of the scores. #}
using Output = Accumulator<ROW_BLOCKS, WARP_COLUMNS>;

INLINE void rescale(Output& output, int row, float factor) {
#pragma unroll
  for (int i = 0; i < OWN_COLUMNS; ++i) output.at(row, i) *= factor;
}

// A thread's output is pairs of neighbouring columns. Pair n starts at first_column() + pair_column(n).
constexpr int OWN_PAIRS = OWN_COLUMNS / 2, OWN_RUN = 2 * SPREAD;
INLINE int pair_column(int n) { return n / SPREAD * 8 * SPREAD + n % SPREAD * 2; }
INLINE float2 pair_at(Output& output, int row, int n) {
  const auto in_run = [&](int column) { return output.at(row, n / SPREAD * OWN_RUN + column % SPREAD * 2 + column / SPREAD); };
  return {in_run(n % SPREAD * 2), in_run(n % SPREAD * 2 + 1)};
}
INLINE u32 first_column() { return column_warp() * WARP_COLUMNS + lane_in_row() * OWN_RUN; }
{% if tiling.stores_vectors %}

// The lanes of a row transpose their packed pairs n to n + 3, so that each has the 8 columns from this one plus 8 n on.
static_assert(OWN_RUN == 2 && OWN_PAIRS % ROW_LANES == 0, "each lane gives one pair to each other");
INLINE u32 gathered_column() { return column_warp() * WARP_COLUMNS + lane_in_row() * 8; }
{% endif %}
{% if tiling.store == "staged" %}

constexpr int ROW_PADDING = 4 * (OWN_RUN < 4 ? OWN_RUN : 4);  // So many floats spread the rows below over the banks.

// Stores one band of BAND columns in shared memory. The band comes as a bit: from an equality the compiler would index
// the accumulators, and move them to local memory.
template <int BAND, class Row> INLINE void store_columns(Row* rows, Output& output, u32 band_bit) {
  for_own_rows([&](int row) {
    float* to = rows[own_row(row)] + column_warp() * BAND;
    const auto pair = [&](int n) { return pair_at(output, row, n); };
#pragma unroll
    for (int n = 0; n < OWN_PAIRS; n += OWN_RUN == 2 ? 1 : 2) {
      if (!(band_bit & 1 << pair_column(n) / BAND)) continue;
      float* run = to + pair_column(n) % BAND;
      if constexpr (OWN_RUN == 2) reinterpret_cast<float2*>(run)[lane_in_row()] = pair(n);
      else reinterpret_cast<float4*>(run)[lane_in_row() * OWN_RUN / 4] = {pair(n).x, pair(n).y, pair(n + 1).x, pair(n + 1).y};
    }
  });
}
{% endif %}
