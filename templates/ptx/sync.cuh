// Unlike threadIdx.x, this index is read again at each use.
INLINE u32 fresh_thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

template <int ID, int COUNT> INLINE void barrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}

// Counts towards a barrier without waiting for it.
template <int ID, int COUNT> INLINE void arrive_at_barrier() {
  asm volatile("bar.arrive %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}

// These two take a barrier that is chosen at run time, and is the same in all lanes.
template <int COUNT> INLINE void barrier(u32 id) { asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(COUNT) : "memory"); }
template <int COUNT> INLINE void arrive_at_barrier(u32 id) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(COUNT) : "memory"); }

INLINE void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

// This barrier also tells whether any thread passed true.
template <int ID, int COUNT> INLINE bool barrier_any(bool vote) {
  u32 any;
  asm volatile("{ .reg .pred in, out; setp.ne.u32 in, %1, 0; bar.red.or.pred out, %2, %3, in; selp.u32 %0, 1, 0, out; }"
               : "=r"(any) : "r"((u32)vote), "n"(ID), "n"(COUNT) : "memory");
  return any;
}

// Counts from 0 to `last`, then from 0 again. Publishes this block's stores and sees those of earlier callers.
INLINE u32 count_arrival(u32* counter, u32 last) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(last) : "memory");
  return earlier;
}

INLINE void count_in_shared(u32 address) { asm volatile("red.shared.add.u32 [%0], 1;" ::"r"(address) : "memory"); }
