{# Defines a thread's index in its block, and the barriers at which the block's threads meet. #}
{% if tiling.short_of_registers %}
// The index is read anew at each use. Otherwise the compiler holds what it derives from it in registers, and there are none to
// spare.
INLINE u32 thread() { return fresh_thread_index(); }
{% else %}
INLINE u32 thread() { return threadIdx.x; }
{% endif %}
{% include "common/lanes.cuh" %}

// Transposes among four neighbouring lanes: the nth of them gets the nth word of each.
INLINE uint4 transpose_among_four(u32 a, u32 b, u32 c, u32 d) {
  const auto trade = [](u32& low, u32& high, int step) {
    const bool is_upper = threadIdx.x & step;
    const u32 got = __shfl_xor_sync(ALL_LANES, is_upper ? low : high, step);
    low = is_upper ? got : low, high = is_upper ? high : got;
  };
  trade(a, b, 1), trade(c, d, 1), trade(a, c, 2), trade(b, d, 2);
  return {a, b, c, d};
}

// __syncthreads uses the first. Each warpgroup has a barrier for its turns.
enum Barrier { WHOLE_BLOCK_BARRIER, WORKERS_BARRIER, LIST_BARRIER, QUERIES_BARRIER, FIRST_WARPGROUP_BARRIER, TURN_BARRIER };

// The workers are the warps that compute the softmax. In the mma and wgmma families they also multiply.
INLINE void sync_workers() { barrier<WORKERS_BARRIER, WORKERS>(); }
INLINE bool sync_workers_any(bool vote) { return barrier_any<WORKERS_BARRIER, WORKERS>(vote); }
