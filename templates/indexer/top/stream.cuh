{# Reads each score once, and holds those that beat the k best so far. #}
constexpr int PER_LANE = 8, RUN_SCORES = PER_LANE * THREADS;
static_assert(MOST_SLOTS + RUN_SCORES <= HELD, "a cut must make room for any run");

// A warp's scores are neighbours, and each lane has every 32nd.
struct ScoreRun {
  float scores[PER_LANE];

  static INLINE int own_first() { return warp() * 32 * PER_LANE + lane(); }

  // Beyond the row's end the scores are -inf, which is never chosen.
  INLINE ScoreRun(const float* row, int first, int count) {
    const int own = first + own_first();
    if (first + RUN_SCORES <= count) {
#pragma unroll
      for (int i = 0; i < PER_LANE; ++i) scores[i] = row[own + 32 * i];
    } else {
#pragma unroll
      for (int i = 0; i < PER_LANE; ++i) scores[i] = own + 32 * i < count ? row[own + 32 * i] : -INF;
    }
  }

  // The whole block calls this. It adds nothing unless all that pass have room. A NaN passes any bar.
  INLINE bool add_to(int& held, int first, float bar, Sums& sums) const {
    u32 lanes[PER_LANE], passed = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) lanes[i] = __ballot_sync(ALL_LANES, !(scores[i] <= bar)), passed += __popc(lanes[i]);
    const uint2 sum = sums.of_warps(passed);
    if (held + sum.y > HELD) return false;
    Candidate* to = shared().held + held + sum.x;
    held += sum.y;
    if (!passed) return true;
    const u32 own = first + own_first(), lower_lanes = (1u << lane()) - 1;
#pragma unroll
    for (int i = 0; i < PER_LANE; to += __popc(lanes[i++]))
      store_shared_if(!(scores[i] <= bar), to + __popc(lanes[i] & lower_lanes), __float_as_uint(scores[i]), own + 32 * i);
    return true;
  }
};

// The whole block calls this, after it has asked for the first run of scores. It leaves the k best of a row in shared memory,
// or all above -inf if there are fewer, and returns how many.
INLINE int hold_best(ScoreRun run, const float* row, int count, int k, Sums& sums) {
  float bar = -INF;
  int held = 0, first = 0;
#pragma unroll 1
  while (true) {
#pragma unroll 1
    for (; first < count; first += RUN_SCORES) {
      const ScoreRun next(row, first + RUN_SCORES, count);
      if (!run.add_to(held, first, bar, sums)) break;
      run = next;
    }
    __syncthreads();
    if (held <= k) return held;
    bar = fmaxf(keep_best(held, k, sums), -INF), held = k;  // Among NaNs the cut is a NaN too.
    run = ScoreRun(row, first, count);  // The run is loaded again, since the cut needed its registers.
  }
}
