{# Gives a thread's lane and warp, and sums along the warp. Needs thread(). #}
INLINE u32 lane() { return thread() % 32; }
INLINE u32 warp() { return thread() / 32; }

// Returns the sum over this lane and those below it.
template <class Number> INLINE Number running_sum(Number x) {
  const u32 lower_lanes = lane();
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2)
    if (const Number below = __shfl_up_sync(ALL_LANES, x, step); lower_lanes >= step) x += below;
  return x;
}
