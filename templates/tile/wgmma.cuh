{# The three products on wgmma, each by one warpgroup. Needs tile/shared.cuh, tile/registers.cuh and ptx/warpgroup.cuh. #}
{% include "ptx/wgmma.cuh" %}

{% include "tile/descriptor.cuh" %}

// A product runs in the background from its start until await_product. Each block of an accumulator or a left operand is
// the warp's 16 of 64 rows. Whoever writes a tile calls fence_async_proxy before the barrier that precedes its product.
// The kernel defines the instructions that it needs, with the macros of ptx/wgmma_products.cuh.
// The emulator cannot see a missing wgmma_fence, but ptxas reports one.
enum class Update { SET, ADD };

template <int BLOCKS, int COLUMNS> INLINE void pin(Accumulator<BLOCKS, COLUMNS>& c) {
#pragma unroll
  for (int m = 0; m < BLOCKS; ++m) pin(c.x[m]);
}

// These two issue the steps from STEP on. They recurse, since an instruction's offset must be a constant expression.
template <bool ADDS, int STEP = 0, class T, class Layout, bool TRANSPOSED, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void issue_steps(Accumulator<BLOCKS, COLUMNS>& c, int block, const LeftOperand<T, BLOCKS, DEPTH>& a, Descriptor<T, Layout, TRANSPOSED> b) {
  constexpr int OFFSET = decltype(b)::offset(STEP);
  WgmmaFromRegisters<T, COLUMNS>::template start<ADDS, OFFSET, TRANSPOSED>(c.x[block], a.x[STEP][block], b.low);
  if constexpr (STEP + 1 < LeftOperand<T, BLOCKS, DEPTH>::STEPS) issue_steps<true, STEP + 1>(c, block, a, b);
}
template <int STEPS, bool ADDS, int STEP = 0, class T, class LayoutA, class LayoutB, bool TRANSPOSED, int COLUMNS>
INLINE void issue_steps(Accumulator<1, COLUMNS>& c, Descriptor<T, LayoutA, TRANSPOSED> a, Descriptor<T, LayoutB, TRANSPOSED> b) {
  constexpr int A_OFFSET = decltype(a)::offset(STEP), B_OFFSET = decltype(b)::offset(STEP);
  WgmmaFromShared<T, COLUMNS>::template start<ADDS, A_OFFSET, B_OFFSET, TRANSPOSED, TRANSPOSED>(c.x[0], a.low, b.low);
  if constexpr (STEP + 1 < STEPS) issue_steps<STEPS, true, STEP + 1>(c, a, b);
}

template <Update UPDATE, bool TRANSPOSED, class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void start_from_registers(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const TileView<T, Layout>& b) {
  const Descriptor<T, Layout, TRANSPOSED> right(b);
  if constexpr (UPDATE == Update::ADD) pin(c);
  wgmma_fence();
#pragma unroll
  for (int m = 0; m < BLOCKS; ++m) issue_steps<UPDATE == Update::ADD>(c, m, a, right);
  wgmma_commit();
}

template <Update UPDATE, bool TRANSPOSED, int DEPTH, class T, class LayoutA, class LayoutB, int COLUMNS>
INLINE void start_from_shared(Accumulator<1, COLUMNS>& c, const TileView<T, LayoutA>& a, const TileView<T, LayoutB>& b) {
  static_assert(DEPTH * sizeof(T) % 32 == 0, "the depth is whole steps");
  const Descriptor<T, LayoutA, TRANSPOSED> left(a);
  const Descriptor<T, LayoutB, TRANSPOSED> right(b);
  if constexpr (UPDATE == Update::ADD) pin(c);
  wgmma_fence();
  issue_steps<DEPTH * sizeof(T) / 32, UPDATE == Update::ADD>(c, left, right);
  wgmma_commit();
}

// Starts a b, where b is [DEPTH, COLUMNS]. It needs the macro from_registers.
template <Update UPDATE, class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void start_ab(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const TileView<T, Layout>& b) {
  start_from_registers<UPDATE, true>(c, a, b);
}

// Starts a bᵀ, where b is [COLUMNS, DEPTH]. It needs the macro from_registers, and also takes 8-bit operands.
template <Update UPDATE, class T, class Layout, int BLOCKS, int COLUMNS, int DEPTH>
INLINE void start_abt(Accumulator<BLOCKS, COLUMNS>& c, const LeftOperand<T, BLOCKS, DEPTH>& a, const TileView<T, Layout>& b) {
  start_from_registers<UPDATE, false>(c, a, b);
}

// Starts a bᵀ, where a is [64, DEPTH] and b is [COLUMNS, DEPTH]. It needs the macro from_shared, and also takes 8-bit operands.
template <Update UPDATE, int DEPTH, class T, class LayoutA, class LayoutB, int COLUMNS>
INLINE void start_abt(Accumulator<1, COLUMNS>& c, const TileView<T, LayoutA>& a, const TileView<T, LayoutB>& b) {
  start_from_shared<UPDATE, false, DEPTH>(c, a, b);
}

// Starts aᵀ b, where a is [DEPTH, 64] and b is [DEPTH, COLUMNS]. It needs the macro from_shared.
template <Update UPDATE, int DEPTH, class T, class LayoutA, class LayoutB, int COLUMNS>
INLINE void start_atb(Accumulator<1, COLUMNS>& c, const TileView<T, LayoutA>& a, const TileView<T, LayoutB>& b) {
  start_from_shared<UPDATE, true, DEPTH>(c, a, b);
}

// Waits for the product into c. The PENDING products that were started after it may go on.
template <int PENDING, int BLOCKS, int COLUMNS> INLINE void await_product(Accumulator<BLOCKS, COLUMNS>& c) {
  wgmma_wait<PENDING>();
  pin(c);
}
