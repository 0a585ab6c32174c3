{# Moves a warp's left operands back to shared memory or to accumulators, and transposes them. Needs tile/moves.cuh. #}
{% include "ptx/stmatrix.cuh" %}
// common/numbers.cuh defines this.
template <class T> INLINE float2 unpack2(u32 pair);

// This undoes load_left.
template <class T, class Layout, int BLOCKS, int DEPTH> INLINE void store_left(TileView<T, Layout> tile, const LeftOperand<T, BLOCKS, DEPTH>& a) {
  const auto patches = column_major(tile);
#pragma unroll
  for (int step = 0; step < LeftOperand<T, BLOCKS, DEPTH>::STEPS; ++step)
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) store_matrices(patches.address + Layout::moved(patches.offset, 16 * m, 2 * step), a.x[step][m]);
}

// This undoes load_left_transposed.
template <class T, class Layout, int BLOCKS, int DEPTH>
INLINE void store_left_transposed(TileView<T, Layout> tile, const LeftOperand<T, BLOCKS, DEPTH>& a) {
  static_assert(sizeof(T) == 2, "stmatrix transposes 16-bit elements");
  const auto patches = row_major(tile);
#pragma unroll
  for (int step = 0; step < DEPTH / 16; ++step)
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) store_matrices_transposed(patches.address + Layout::moved(patches.offset, 16 * step, 2 * m), a.x[step][m]);
}

// This undoes to_left.
template <class T, int BLOCKS, int COLUMNS> INLINE Accumulator<BLOCKS, COLUMNS> to_accumulator(const LeftOperand<T, BLOCKS, COLUMNS>& a) {
  static_assert(sizeof(T) == 2, "an 8-bit operand has the columns of other lanes");
  Accumulator<BLOCKS, COLUMNS> c;
#pragma unroll
  for (int row = 0; row < 2 * BLOCKS; ++row)
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; ++n) {
      const float2 pair = unpack2<T>(a.x[n / 2][row / 2][n % 2 * 2 + row % 2]);
      c.at(row, 2 * n) = pair.x, c.at(row, 2 * n + 1) = pair.y;
    }
  return c;
}

template <class T> INLINE LeftOperand<T, 1, 16> transposed(const LeftOperand<T, 1, 16>& a) {
  const auto& x = a.x[0][0];
  return { {transpose_matrix(x[0]), transpose_matrix(x[2]), transpose_matrix(x[1]), transpose_matrix(x[3])} };
}
