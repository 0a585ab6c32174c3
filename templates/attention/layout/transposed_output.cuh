{# The output's accumulators for 8 rows, as valuesᵀ weightsᵀ. #}
// Eight rows would fill half of a product's left operand, but they fill its right one. That halves the products and the
// accumulators. A thread has two neighbouring rows, and two of every 16 columns.
static_assert(ROWS == 8 && WARP_COLUMNS % 16 == 0, "the output's columns are the rows of the products");
using Output = Accumulator<WARP_COLUMNS / 16, ROWS>;

INLINE u32 first_output_row() { return lane_in_row() * 2; }

// Called by a whole warp, each of whose lanes has the factor of its row of the scores.
INLINE void rescale(Output& output, int, float factor) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float own = __shfl_sync(ALL_LANES, factor, (first_output_row() + row) * ROW_LANES);
#pragma unroll
    for (int i = 0; i < Output::THREAD_ROWS; ++i) output.at(i, row) *= own;
  }
}

constexpr int ROW_PADDING = 4;  // So many floats spread the rows below over the banks.

// It does what its namesake in output.cuh does.
template <int BAND, class Row> INLINE void store_columns(Row* rows, Output& output, u32 band_bit) {
#pragma unroll
  for (int i = 0; i < Output::THREAD_ROWS; i += 2) {
    const int column = i / SPREAD * 8 * SPREAD + i % SPREAD;
    if (!(band_bit & 1 << column / BAND)) continue;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float* to = rows[first_output_row() + row] + column_warp() * BAND + column % BAND + lane() / ROW_LANES * SPREAD;
      if constexpr (SPREAD == 1) to[0] = output.at(i, row), to[8] = output.at(i + 1, row);
      else *reinterpret_cast<float2*>(to) = {output.at(i, row), output.at(i + 1, row)};
    }
  }
}
