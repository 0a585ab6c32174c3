{# Wraps the fence, the commit and the wait around Hopper's asynchronous products. #}
constexpr int WARPGROUP_ROWS = 64;  // Every product has this many rows.

// An instruction names each of its accumulators, so the macros of ptx/wgmma_products.cuh define these for each width.
template <class T, int COLUMNS> struct WgmmaFromShared;
template <class T, int COLUMNS> struct WgmmaFromRegisters;

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// This emits nothing. It keeps the compiler from moving a use of the accumulators across a fence or a wait.
template <int N> INLINE void pin(float (&c)[N][4]) {
#pragma unroll
  for (int n = 0; n < N; ++n) asm volatile("" : "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])::"memory");
}
