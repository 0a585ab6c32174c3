{# TMA copies boxes from global to shared memory. Needs ptx/mbarrier.cuh. #}
struct alignas(64) TensorMap { u64 opaque[16]; };

// Whatever lies outside the tensor arrives as zeros, and counts in full at the barrier.
INLINE void copy_box(u32 to, const TensorMap& map, int x, int y, int z, int w, Mbarrier& done) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, { %2, %3, %4, %5 }], [%6];"
               ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&done)) : "memory");
}

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
