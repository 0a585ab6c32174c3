{# Tiles in a warp's registers, in the layouts that mma and wgmma share. #}
// common/lanes.cuh and common/numbers.cuh define these.
INLINE u32 lane();
template <class T> INLINE u32 pack2(float low, float high);

// An accumulator has BLOCKS blocks of 16 rows. Four lanes share a row, so a thread holds 2 BLOCKS rows and a quarter of
// their columns. `at` numbers the thread's own rows and columns from 0, and row_of and column_of say where they lie.
template <int BLOCKS, int COLUMNS> struct Accumulator {
  static constexpr int THREAD_ROWS = 2 * BLOCKS, THREAD_COLUMNS = COLUMNS / 4;
  float x[BLOCKS][COLUMNS / 8][4];

  INLINE float& at(int row, int i) { return x[row / 2][i / 2][row % 2 * 2 + i % 2]; }
  static INLINE int row_of(int row) { return row * 8 + lane() / 4; }
  static INLINE int column_of(int i) { return i / 2 * 8 + lane() % 4 * 2 + i % 2; }

  // Calls visit(value, row, column) for each of the thread's elements.
  template <class Visit> INLINE void for_each(Visit visit) {
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; ++row)
#pragma unroll
      for (int i = 0; i < THREAD_COLUMNS; ++i) visit(at(row, i), row_of(row), column_of(i));
  }
};

// This is the left operand of a product, with BLOCKS blocks of 16 rows. One instruction takes a step of 32 bytes of each row.
template <class T, int BLOCKS, int DEPTH> struct LeftOperand {
  static_assert(DEPTH * sizeof(T) % 32 == 0, "the depth is whole steps");
  static constexpr int STEPS = DEPTH * sizeof(T) / 32;
  u32 x[STEPS][BLOCKS][4];
};

// Rounds one product's result into the next one's left operand. Of a thread's rows, those from KEPT_ROWS on become zeros.
template <class T, int KEPT_ROWS = 1 << 30, int BLOCKS, int COLUMNS>
INLINE LeftOperand<T, BLOCKS, COLUMNS> to_left(Accumulator<BLOCKS, COLUMNS>& c) {
  static_assert(sizeof(T) == 2, "an 8-bit operand would need columns from other lanes");
  LeftOperand<T, BLOCKS, COLUMNS> a = {};
#pragma unroll
  for (int row = 0; row < (KEPT_ROWS < 2 * BLOCKS ? KEPT_ROWS : 2 * BLOCKS); ++row)
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; ++n) a.x[n / 2][row / 2][n % 2 * 2 + row % 2] = pack2<T>(c.at(row, 2 * n), c.at(row, 2 * n + 1));
  return a;
}
