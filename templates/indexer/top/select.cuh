{# Cuts the held scores down to the k best, by a radix select in registers. #}
constexpr int EACH = HELD / THREADS, DIGIT_BITS = 11;
static_assert(EACH * THREADS == HELD && EACH % 2 == 1, "a thread's run must start in a bank of its own");
static_assert(4 * THREADS == 1 << DIGIT_BITS && HELD < 1 << 16, "a thread has four bins, and a word two counts");

// Keys are ordered as their scores are, and -0 ties with 0. A NaN beats all, so that it is there at the end.
constexpr u32 NAN_KEY = 0xffffffff, NO_KEY = 0;
INLINE u32 key_of(float score) {
  const int bits = __float_as_int(score + 0.f);
  return isnan(score) ? NAN_KEY : bits ^ (bits >> 31 | 0x80000000);
}
INLINE float score_of(u32 key) { return __int_as_float(key ^ (int(~key) >> 31 | 0x80000000)); }

// The best are all keys above `key`, and the first `ties` that equal it.
struct Cut {
  u32 key, ties;
};

INLINE Cut find_cut(const u32 (&keys)[EACH], bool has_keys, u32 k, Sums& sums) {
  constexpr u32 BINS = 4 * THREADS, ALL = HELD;
  const u32 bins = shared_address(shared().bins), own = thread();
  u32 highest = NAN_KEY, wanted = k;  // The cut lies `wanted` keys below `highest`.
#pragma unroll 1
  for (int shift = 32 - DIGIT_BITS;; shift = max(shift - DIGIT_BITS, 0)) {
    // The bins run downwards. Keys on either side of them go to a spare one, which costs less than a branch.
    if (has_keys) {
#pragma unroll
      for (int i = 0; i < EACH; ++i) count_in_shared(bins + 4 * min((highest - keys[i]) >> shift, BINS));
    }
    __syncthreads();
    const uint4 four = shared().bins[own];
    shared().bins[own] = {};
    const u32 counts[4] = {four.x, four.y, four.z, four.w};
    wanted -= sums.before_thread(four.x + four.y + four.z + four.w);
#pragma unroll
    for (int i = 0; i < 4; wanted -= counts[i++])
      if (wanted - 1 < counts[i]) shared().bin = 4 * own + i, shared().wanted = wanted == counts[i] ? ALL : wanted;
    __syncthreads();
    highest -= shared().bin << shift, wanted = shared().wanted;
    if (wanted == ALL) return {(highest >> shift << shift) - 1, 0};
    if (shift == 0) return {highest, wanted};
  }
}

// The whole block calls this, with more than k scores held. It returns a score that a later one must beat.
INLINE float keep_best(int held, int k, Sums& sums) {
  const int first = thread() * EACH;
  u32 keys[EACH];
#pragma unroll
  for (int i = 0; i < EACH; ++i) keys[i] = first + i < held ? key_of(shared().held[first + i].score) : NO_KEY;
  const Cut cut = find_cut(keys, first < held, k, sums);

  u32 kept = 0, tied = 0;  // Each key has a bit.
#pragma unroll
  for (int i = 0; i < EACH; ++i) kept |= (keys[i] > cut.key) << i;
  if (cut.ties) {
#pragma unroll
    for (int i = 0; i < EACH; ++i) tied |= (keys[i] == cut.key) << i;
  }
  const u32 before = sums.before_thread(__popc(kept) | __popc(tied) << 16), ties_before = min(before >> 16, cut.ties);
#pragma unroll 1
  for (u32 ties = ties_before; tied && ties < cut.ties; ++ties, tied &= tied - 1) kept |= tied & -tied;

  // The list is compacted in place. The scores are all in registers by now, and the positions then go through the same
  // registers.
  const u32 first_to = (before & 0xffff) + ties_before;
  Candidate* to = shared().held + first_to;
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const u32 position = kept >> i & 1 ? shared().held[first + i].position : 0;
    if (kept >> i & 1) to++->score = score_of(keys[i]);
    keys[i] = position;
  }
  __syncthreads();
  to = shared().held + first_to;
#pragma unroll
  for (int i = 0; i < EACH; ++i)
    if (kept >> i & 1) to++->position = keys[i];
  return score_of(cut.key);
}
