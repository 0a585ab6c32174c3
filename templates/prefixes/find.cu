// This finds the sequences that share their first pages. One block walks down all branches of their tree at once.
{% for part in ["common/base", "ptx/sync", "ptx/grid_dependency"] %}
{% include part ~ ".cuh" %}

{% endfor %}
{{ params }}

INLINE u32 thread() { return threadIdx.x; }
{% include "common/lanes.cuh" %}

{% include "prefixes/layout.cuh" %}

constexpr u32 THREADS = {{ threads }}, MOST_SEQUENCES = {{ most_sequences }}, EACH = MOST_SEQUENCES / THREADS, NONE = ~0u;
constexpr u32 SHORTEST_PREFIX = {{ shortest_prefix }}, GROUP_COST = {{ group_cost }};  // Both count tokens.
constexpr u32 RESOLUTION = {{ resolution }};

// Depths count pages. A cluster is the sequences that have come down the same branch, and a fork is where they part.
struct Sequence {
  u32 index;
  bool active;
  u32 limit;              // It can share this many pages.
  u32 probe;              // The page in this column decides its next cluster.
  u32 leader;             // This is its cluster's first sequence.
  u32 agreed;             // It shares this many pages with its leader. It is NONE until they are compared.
  u32 fork, depth;        // This is the deepest fork that it has reached.
  u32 climbed, threshold, worth;  // These serve the way back up, in depths.cuh.
};

template <class Visit> INLINE void for_each(Sequence (&own)[EACH], Visit visit) {
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) visit(own[i]);
}

template <class Visit> INLINE void for_active(Sequence (&own)[EACH], Visit visit) {
  for_each(own, [&](Sequence& s) {
    if (s.active) visit(s);
  });
}

// The whole block calls this. It is a barrier.
INLINE bool any_active(Sequence (&own)[EACH]) {
  bool any = false;
  for_each(own, [&](Sequence& s) { any |= s.active; });
  return __syncthreads_or(any);
}

{% include "prefixes/clusters.cuh" %}

{% include "prefixes/depths.cuh" %}

// A whole warp calls this. It takes its lanes' sequences in turn, and skips the pages down to their forks.
INLINE void compare_with_leader(const Params& p, Sequence& s) {
  if (s.active && s.leader == s.index) s.agreed = s.limit;
#pragma unroll 1
  for (u32 left = __ballot_sync(ALL_LANES, s.active && s.agreed == NONE); left; left &= left - 1) {
    const u32 turn = __ffs(left) - 1;
    const auto its = [&](u32 x) { return __shfl_sync(ALL_LANES, x, turn); };
    const u32 agreed = first_difference<4>(p, its(s.index), its(s.leader), its(s.depth), its(s.limit), [](int) { return true; });
    if (lane() == turn) s.agreed = agreed;
  }
}

// Takes each cluster down to its next fork, and notes that.
INLINE void descend(const Params& p, Sequence (&own)[EACH], u32 count, u32 round) {
  find_leaders(own, count, [&](const Sequence& s) { return make_uint2(s.leader, p.page_table[s.index * p.table_stride + s.probe]); });
  for_each(own, [&](Sequence& s) { compare_with_leader(p, s); });
  for_active(own, [&](Sequence& s) { atomicAdd(shared().totals + s.leader, 1), atomicMin(shared().depths + s.leader, s.agreed); });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    if (s.leader != s.index) return;
    const u32 common = shared().depths[s.index];
    const bool is_new = shared().totals[s.index] > 1 && common > s.depth && common * p.page_size >= SHORTEST_PREFIX;
    const u32 fork = shared().table[s.index] = is_new ? atomicAdd(&shared().fork_count, 1) : s.fork;
    if (is_new) forks(p)[fork] = {s.fork, round, s.index, common};
  });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const u32 common = shared().depths[s.leader];
    if (shared().table[s.leader] != s.fork) s.fork = shared().table[s.leader], s.depth = common;
    // Each round goes a fraction deeper at least, so that a tree that forks on every page takes few rounds.
    s.probe = max(common, s.probe + s.probe / RESOLUTION + 1);
    s.active = shared().totals[s.leader] > 1 && s.probe < s.limit;
  });
}

// One warp calls this. It goes through the sequences in order, so that the same table always gives the same result. A key comes
// as a member's leader and its number of queries, and leaves as its group's number and its first place.
INLINE void assign_places(const Params& p, u32 count) {
  const u32 lower_lanes = (1u << lane()) - 1;
  u32 groups = 0, used = 0;
#pragma unroll 1
  for (u32 sequence = lane(); sequence - lane() < count; sequence += 32) {
    const uint2 key = sequence < count ? shared().keys[sequence] : make_uint2(NONE, 0);
    const u32 leader = key.x, queries = key.y, leaders = __ballot_sync(ALL_LANES, leader == sequence);
    const u32 size = leader == sequence ? shared().totals[sequence] : 0, end = used + running_sum(size);
    if (leader == sequence) {
      const u32 group = groups + __popc(leaders & lower_lanes);
      p.prefixes[group + 1] = end, prefix_lengths(p)[group] = shared().depths[sequence] * p.page_size;
      shared().table[sequence] = group, shared().totals[sequence] = end - size;  // The total becomes the next free place.
    }
    groups += __popc(leaders), used = __shfl_sync(ALL_LANES, end, 31);
    const u32 peers = __match_any_sync(ALL_LANES, leader);
    sync_warp();
    u32 place = leader == NONE ? 0 : shared().totals[leader];
#pragma unroll
    for (u32 bit = 1; bit <= MOST_MEMBER_QUERIES; bit *= 2) place += bit * __popc(__ballot_sync(ALL_LANES, queries & bit) & peers & lower_lanes);
    sync_warp();
    if (leader != NONE) shared().keys[sequence] = {shared().table[leader], place};
    if (leader != NONE && peers >> lane() == 1) shared().totals[leader] = place + queries;
  }
}

// The whole block calls this, after a barrier.
INLINE void write_groups(const Params& p, Sequence (&own)[EACH], u32 count) {
  for_each(own, [](Sequence& s) { s.active = s.depth; });
  find_leaders(own, count, [](const Sequence& s) { return make_uint2(s.fork, 0); });
  for_active(own, [&](Sequence& s) { atomicAdd(shared().totals + s.leader, query_rows_of(p, s.index).count); });
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) {
    Sequence& s = own[i];
    const u32 queries = s.active ? query_rows_of(p, s.index).count : 0;
    s.active = s.active && shared().totals[s.leader] > queries;  // A group needs two members to be of use.
    if (s.index < count) shared().keys[s.index] = {s.active ? s.leader : NONE, queries}, shared().depths[s.index] = s.depth;
  }
  __syncthreads();
  if (warp() == 0) assign_places(p, count);
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const uint2 assigned = shared().keys[s.index];
    const QueryRows rows = query_rows_of(p, s.index);
    memberships(p)[s.index] = {assigned.x, assigned.y};
#pragma unroll 1
    for (u32 query = 0; query < rows.count; ++query) places(p)[assigned.y + query] = {s.index, rows.first + query};
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  const u32 count = min(p.sequences, MOST_SEQUENCES);
  Sequence own[EACH];
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) {
    Sequence& s = own[i] = {i * THREADS + lane() * (THREADS / 32) + warp()};  // A small batch then still has work for every warp.
    if (s.index < count) s.limit = sharable_tokens(p, s.index, query_rows_of(p, s.index)) / p.page_size;
    s.probe = (SHORTEST_PREFIX - 1) / p.page_size, s.agreed = s.fork = NONE;
    s.active = s.probe < s.limit;
  }
  if (thread() == 0) shared().fork_count = 0;
  u32 rounds = 0;
#pragma unroll 1
  while (any_active(own)) descend(p, own, count, rounds++);
  const bool has_forks = shared().fork_count;
  if (has_forks) choose_depths(p, own, rounds);
  __syncthreads();
#pragma unroll 1
  for (u32 i = thread(); i < p.entries; i += THREADS) p.prefixes[i] = i ? -1 : 0;
  if (has_forks) write_groups(p, own, count);
}
