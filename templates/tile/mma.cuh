{# The three products on mma.sync, each by one warp. Needs tile/moves.cuh. #}
{% include "ptx/mma.cuh" %}

// c += a b, where b is [DEPTH, COLUMNS].
template <class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void add_ab(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const TileView<T, Layout>& b) {
  static_assert(sizeof(T) == 2 && COLUMNS % 16 == 0, "ldmatrix transposes 16 columns of 16-bit elements");
  const auto patches = column_major(b);
#pragma unroll
  for (int step = 0; step < DEPTH / 16; ++step) {
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n += 2) {
      u32 x[4];
      patches.load_transposed(x, 16 * step, n);
#pragma unroll
      for (int i = 0; i < 2; ++i)
#pragma unroll
        for (int m = 0; m < BLOCKS; ++m) mma<T>(c.x[m][n + i], a.x[step][m], x[2 * i], x[2 * i + 1]);
    }
  }
}

// c += a bᵀ over a part of the depth, which starts at `first_chunk` of a row_major b. A caller that cannot hold all of a
// in registers loops over the parts.
template <class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void add_abt(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const PatchLoader<T, Layout>& b, int first_chunk) {
  static_assert(COLUMNS % 16 == 0, "ldmatrix loads 16 rows of b");
#pragma unroll
  for (int step = 0; step < LeftOperand<T, BLOCKS, DEPTH>::STEPS; ++step) {
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n += 2) {
      u32 x[4];
      b.load(x, 8 * n, first_chunk + 2 * step);
#pragma unroll
      for (int m = 0; m < BLOCKS; ++m) mma<T>(c.x[m][n], a.x[step][m], x[0], x[1]), mma<T>(c.x[m][n + 1], a.x[step][m], x[2], x[3]);
    }
  }
}

// c += a bᵀ, where b is [COLUMNS, DEPTH]. This is the one product that also takes 8-bit operands.
template <class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void add_abt(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const TileView<T, Layout>& b) {
  add_abt(c, a, row_major(b), 0);
}

// c += a bᵀ, where b is in the warp's registers too, with 16 rows.
template <class T, int BLOCKS, int DEPTH>
INLINE void add_abt(Accumulator<BLOCKS, 16>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const LeftOperand<T, 1, DEPTH>& b) {
#pragma unroll
  for (int step = 0; step < LeftOperand<T, 1, DEPTH>::STEPS; ++step)
#pragma unroll
    for (int n = 0; n < 2; ++n)
#pragma unroll
      for (int m = 0; m < BLOCKS; ++m) mma<T>(c.x[m][n], a.x[step][m], b.x[step][0][n], b.x[step][0][2 + n]);
}

// c += aᵀ b, where a is [DEPTH, 16 BLOCKS] and b is [DEPTH, COLUMNS].
template <int DEPTH, class T, class LayoutA, class LayoutB, int BLOCKS, int COLUMNS>
INLINE void add_atb(Accumulator<BLOCKS, COLUMNS>& c, const TileView<T, LayoutA>& a, const TileView<T, LayoutB>& b) {
  add_ab(c, load_left_transposed<BLOCKS, DEPTH>(a), b);
}

// c += aᵀ bᵀ, where a is [DEPTH, 16 BLOCKS] and b is the first 8 rows of a left operand. So c is the transpose of b a, for
// half of the products and registers that add_ab would take.
template <class T, class Layout, int BLOCKS, int DEPTH>
INLINE void add_atbt(Accumulator<BLOCKS, 8>& c, const TileView<T, Layout>& a, const LeftOperand<T, 1, DEPTH>& b) {
  static_assert(sizeof(T) == 2, "ldmatrix transposes 16-bit elements");
  const auto patches = row_major(a);
#pragma unroll
  for (int step = 0; step < DEPTH / 16; ++step) {
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) {
      u32 x[4];
      patches.load_transposed(x, 16 * step, 2 * m);
      mma<T>(c.x[m][0], x, b.x[step][0][0], b.x[step][0][2]);
    }
  }
}
