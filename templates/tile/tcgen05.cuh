{# Products into tensor memory, each started by one thread. Needs tile/shared.cuh, ptx/warpgroup.cuh and ptx/tcgen05.cuh. #}
{% include "tile/descriptor.cuh" %}

// A product runs in the background, and commit_products reports its end. Whoever writes a tile in shared memory calls
// fence_async_proxy before the barrier that precedes its product.

// A tile in tensor memory has a row in each lane, or with 64 rows in half of each warp's lanes. Narrow elements share a word.
template <class T, int ROWS, int COLUMNS> struct TensorTile { u32 address; };

// Starts c = a bᵀ, where a is [ROWS, DEPTH] and b is [COLUMNS, DEPTH]. It also takes 8-bit operands.
template <int DEPTH, class T, class LayoutA, class LayoutB, int ROWS, int COLUMNS>
INLINE void start_abt(TensorTile<float, ROWS, COLUMNS> c, Descriptor<T, LayoutA> a, Descriptor<T, LayoutB> b) {
  static_assert(DEPTH * sizeof(T) % 32 == 0, "the depth is whole steps");
#pragma unroll
  for (int step = 0; step < DEPTH * sizeof(T) / 32; ++step)
    Product<T, ROWS, COLUMNS, false>::from_shared(c.address, a.low + a.offset(step) / 16, b.low + b.offset(step) / 16, step > 0);
}

template <class T, class Layout, bool TRANSPOSED, int ROWS, int COLUMNS, int DEPTH>
INLINE void start_from_tensor_memory(TensorTile<float, ROWS, COLUMNS> c, TensorTile<T, ROWS, DEPTH> a, Descriptor<T, Layout, TRANSPOSED> b, bool adds) {
  static_assert(DEPTH * sizeof(T) % 32 == 0, "the depth is whole steps");
#pragma unroll
  for (int step = 0; step < DEPTH * sizeof(T) / 32; ++step)
    Product<T, ROWS, COLUMNS, TRANSPOSED>::from_tensor_memory(c.address, a.address + 8 * step, b.low + b.offset(step) / 16, adds || step > 0);
}

// Starts c = a bᵀ, where a lies in the lanes of c. It also takes 8-bit operands.
template <class T, class Layout, int ROWS, int COLUMNS, int DEPTH>
INLINE void start_abt(TensorTile<float, ROWS, COLUMNS> c, TensorTile<T, ROWS, DEPTH> a, Descriptor<T, Layout> b) {
  start_from_tensor_memory(c, a, b, false);
}

// Starts c = a b, or c += a b, where a lies in the lanes of c and b is [DEPTH, COLUMNS].
template <class T, class Layout, int ROWS, int COLUMNS, int DEPTH>
INLINE void start_ab(TensorTile<float, ROWS, COLUMNS> c, TensorTile<T, ROWS, DEPTH> a, Descriptor<T, Layout, true> b, bool adds) {
  start_from_tensor_memory(c, a, b, adds);
}
