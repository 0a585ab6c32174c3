INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <int ID, int COUNT> INLINE void barrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}

{% if tiling.family == "wgmma" %}
INLINE void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

{% endif %}
// A barrier that also tells whether any thread passed true.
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
