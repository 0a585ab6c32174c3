{# Counters in global memory, through which one block hands its stores to another. #}
// Adds 1, and publishes the stores that are ordered before the call.
INLINE void release_count(u32* counter) { asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory"); }

// Sees the stores of all that have counted. They must be running, and must not wait for the caller.
INLINE void await_count(const u32* counter, u32 least) {
  u32 count;
  do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  while (count < least);
}
