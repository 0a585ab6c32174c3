{# Finds the sequences with equal keys through a hash table in shared memory. #}
struct Shared {
  uint2 keys[MOST_SEQUENCES];
  u32 table[2 * MOST_SEQUENCES];  // An entry is a sequence, or NONE.
  u32 totals[MOST_SEQUENCES], depths[MOST_SEQUENCES];  // A cluster has them at its first sequence.
  u32 fork_count;
};
static_assert(sizeof(Shared) <= {{ shared_bytes }}, "the launch asks for less");

extern __shared__ __align__(16) u8 shared_bytes[];
INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_bytes); }

INLINE u32 hash_of(u32 sequence) { return (shared().keys[sequence].x * 0x85ebca6b + shared().keys[sequence].y) * 0x9e3779b1; }

INLINE bool have_equal_keys(u32 one, u32 other) {
  return shared().keys[one].x == shared().keys[other].x & shared().keys[one].y == shared().keys[other].y;
}

// Of two sequences that meet in an entry, the earlier stays. The later one goes on to the next entry, unless their keys are equal.
// So a search for a key finds its first sequence, in whatever order they came.
INLINE void insert(u32 sequence, u32 table_bits) {
#pragma unroll 1
  for (u32 entry = hash_of(sequence) >> 32 - table_bits;; entry = entry + 1 & (1 << table_bits) - 1) {
    const u32 other = atomicMin(shared().table + entry, sequence);
    if (other == NONE || have_equal_keys(sequence, other)) return;
    sequence = max(sequence, other);
  }
}

INLINE u32 first_with_key_of(u32 sequence, u32 table_bits) {
  u32 entry = hash_of(sequence) >> 32 - table_bits;
#pragma unroll 1
  while (!have_equal_keys(sequence, shared().table[entry])) entry = entry + 1 & (1 << table_bits) - 1;
  return shared().table[entry];
}

// The whole block calls this, after a barrier. Each active sequence gets the first one with its key as its leader, and each
// leader a total of 0 and no depth.
template <class Key> INLINE void find_leaders(Sequence (&own)[EACH], u32 count, Key key_of) {
  const u32 table_bits = 33 - __clz(count - 1);
#pragma unroll 1
  for (u32 entry = thread(); entry < 1 << table_bits; entry += THREADS) shared().table[entry] = NONE;
  for_active(own, [&](Sequence& s) { shared().keys[s.index] = key_of(s), shared().totals[s.index] = 0, shared().depths[s.index] = NONE; });
  __syncthreads();
  for_active(own, [&](Sequence& s) { insert(s.index, table_bits); });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const u32 leader = first_with_key_of(s.index, table_bits);
    if (leader != s.leader) s.leader = leader, s.agreed = NONE;
  });
}
