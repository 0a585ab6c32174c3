{# Chooses the forks of the tree whose groups save the most tokens, all together. #}
// A fork repays a group only if its sequences skip few enough tokens already, so one threshold holds its choice for every choice
// above it. From the leaves up, a sequence keeps the highest threshold that it has met. That is what deeper groups are worth to it.
struct Fork {
  u32 parent, round, leader, depth;
  u32 threshold;  // It becomes a group if its sequences skip fewer tokens than this through the forks above it.
  u32 group;      // This is the deepest fork down to this one that has become a group, or NONE.
};

// The forks borrow the result's array. There are fewer of them than sequences.
INLINE Fork* forks(const Params& p) { return reinterpret_cast<Fork*>(p.prefixes); }

// This is one step of Newton's method. It lowers each threshold towards where the group would save just what it costs.
INLINE void lower_thresholds(const Params& p, Sequence (&own)[EACH]) {
  u32 *const gainers = shared().totals, *const savings = shared().depths;
  for_active(own, [&](Sequence& s) {
    if (s.leader == s.index) gainers[s.index] = savings[s.index] = 0;
  });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const u32 tokens = s.depth * p.page_size;
    atomicAdd(gainers + s.leader, s.worth < s.threshold), atomicAdd(savings + s.leader, tokens - min(tokens, max(s.worth, s.threshold)));
  });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const u32 unpaid = s.depth * p.page_size + GROUP_COST - savings[s.leader];
    const u32 step = gainers[s.leader] ? min(s.threshold, unpaid / gainers[s.leader]) : s.threshold;
    s.threshold -= step;
    if (step && s.threshold) return;
    if (s.leader == s.index) forks(p)[s.climbed].threshold = s.threshold;
    s.worth = max(s.worth, s.threshold), s.climbed = forks(p)[s.climbed].parent, s.active = false;
  });
}

INLINE void find_thresholds(const Params& p, Sequence (&own)[EACH], u32 rounds) {
  for_each(own, [](Sequence& s) { s.climbed = s.fork, s.worth = 0; });
#pragma unroll 1
  for (u32 round = rounds; round--;) {
    for_each(own, [&](Sequence& s) { s.active = s.climbed != NONE && forks(p)[s.climbed].round == round; });
    for_active(own, [&](Sequence& s) {
      const Fork& fork = forks(p)[s.climbed];
      s.leader = fork.leader, s.depth = fork.depth, s.threshold = fork.depth * p.page_size;
    });
#pragma unroll 1
    while (any_active(own)) lower_thresholds(p, own);
  }
}

INLINE u32 group_at(const Params& p, u32 fork) { return fork == NONE ? NONE : forks(p)[fork].group; }
INLINE u32 depth_of(const Params& p, u32 fork) { return fork == NONE ? 0 : forks(p)[fork].depth; }

// The whole block calls this, after a barrier. Each sequence's fork and depth become those of its group.
INLINE void choose_depths(const Params& p, Sequence (&own)[EACH], u32 rounds) {
  find_thresholds(p, own, rounds);
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
#pragma unroll 1
    for (u32 index = thread(); index < shared().fork_count; index += THREADS) {
      Fork& fork = forks(p)[index];
      if (fork.round != round) continue;
      const u32 above = group_at(p, fork.parent);
      fork.group = depth_of(p, above) * p.page_size < fork.threshold ? index : above;
    }
    __syncthreads();
  }
  for_each(own, [&](Sequence& s) { s.fork = group_at(p, s.fork), s.depth = depth_of(p, s.fork); });
}
