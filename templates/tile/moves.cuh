{# Moves tiles between shared memory and a warp's registers. Needs tile/shared.cuh and tile/registers.cuh. #}
{% include "ptx/ldmatrix.cuh" %}
// One ldmatrix loads a patch of 16 rows by 2 chunks, as four matrices of 8 rows. A loader holds this lane's part of the
// address of a view's first patch, so that the other patches cost no further arithmetic.
template <class T, class Layout> struct PatchLoader {
  u32 address, offset;

  INLINE void load(u32 (&x)[4], int rows, int chunks) const { load_matrices(x, address + Layout::moved(offset, rows, chunks)); }
  // It transposes each of the four matrices as 16-bit elements.
  INLINE void load_transposed(u32 (&x)[4], int rows, int chunks) const {
    load_matrices_transposed(x, address + Layout::moved(offset, rows, chunks));
  }
};

// The second of the four matrices lies below the first. That suits a, and the b of a b.
template <class T, class Layout> INLINE PatchLoader<T, Layout> column_major(const TileView<T, Layout>& tile) {
  return {tile.address, Layout::chunk(tile.row + lane() % 16, tile.chunk + lane() / 16)};
}

// The second of the four matrices lies beside the first. That suits the a of aᵀ b, and the b of a bᵀ.
template <class T, class Layout> INLINE PatchLoader<T, Layout> row_major(const TileView<T, Layout>& tile) {
  return {tile.address, Layout::chunk(tile.row + lane() / 16 * 8 + lane() % 8, tile.chunk + lane() / 8 % 2)};
}

// Loads a view of [16 BLOCKS, DEPTH].
template <int BLOCKS, int DEPTH, class T, class Layout> INLINE LeftOperand<T, BLOCKS, DEPTH> load_left(const TileView<T, Layout>& tile) {
  const auto patches = column_major(tile);
  LeftOperand<T, BLOCKS, DEPTH> a;
#pragma unroll
  for (int step = 0; step < a.STEPS; ++step)
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) patches.load(a.x[step][m], 16 * m, 2 * step);
  return a;
}

// Loads the transpose of a view of [DEPTH, 16 BLOCKS].
template <int BLOCKS, int DEPTH, class T, class Layout> INLINE LeftOperand<T, BLOCKS, DEPTH> load_left_transposed(const TileView<T, Layout>& tile) {
  static_assert(sizeof(T) == 2, "ldmatrix transposes 16-bit elements");
  const auto patches = row_major(tile);
  LeftOperand<T, BLOCKS, DEPTH> a;
#pragma unroll
  for (int step = 0; step < a.STEPS; ++step)
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) patches.load_transposed(a.x[step][m], 16 * step, 2 * m);
  return a;
}
