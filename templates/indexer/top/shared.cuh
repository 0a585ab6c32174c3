{# Lays out shared memory, which xqajit/ops/indexer/plan.py sizes, and sums over the block. #}
struct alignas(8) Candidate {
  float score;
  u32 position;  // This is its index in the row that is read.
};

struct Shared {
  Candidate held[HELD];     // These may still be among the best, in order of position.
  uint4 bins[THREADS + 1];  // They count a digit's histogram, and are zero between uses. The last is a spare.
  u32 warp_sums[2][WARPS];
  u32 bin, wanted;  // These say where the cut is.
  Task tasks[2];  // The current task and the next take turns.
  Findings findings;
};
static_assert(sizeof(Shared) <= {{ shared_bytes }}, "the launch asks for less");

extern __shared__ __align__(16) u8 shared_bytes[];
INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_bytes); }

// The whole block calls these, and each is one barrier. Two rows take turns, so that none is needed after it.
struct Sums {
  u32 turn = 0;

  // Returns the sum over the warps before this one, and over all. The last lane gives the warp's number.
  INLINE uint2 of_warps(u32 own) {
    u32* row = shared().warp_sums[turn ^= 1];
    if (lane() == 31) row[warp()] = own;
    __syncthreads();
    const u32 other = lane() < WARPS ? row[lane()] : 0;
    return {__reduce_add_sync(ALL_LANES, lane() < warp() ? other : 0), __reduce_add_sync(ALL_LANES, other)};
  }
  INLINE u32 before_thread(u32 own) {
    const u32 through = running_sum(own);
    return of_warps(through).x + through - own;
  }
};
