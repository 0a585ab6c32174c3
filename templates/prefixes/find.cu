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

// Depths count pages. A cluster is the sequences that have come down the same branch.
struct Sequence {
  u32 index;
  bool active;
  u32 limit;              // It can share this many pages.
  u32 probe;              // The page in this column decides its next cluster.
  u32 leader;             // This is its cluster's first sequence.
  u32 compared, agreed;   // It shares `agreed` pages with the sequence `compared`.
  u32 group, depth;       // These are the leader and the depth of the deepest cluster that has become a group.
};

template <class Visit> INLINE void for_active(Sequence (&own)[EACH], Visit visit) {
#pragma unroll
  for (u32 i = 0; i < EACH; ++i)
    if (own[i].active) visit(own[i]);
}

{% include "prefixes/clusters.cuh" %}

// A whole warp calls this. It takes its lanes' sequences in turn, and skips the pages of their groups.
INLINE void compare_with_leader(const Params& p, Sequence& s) {
  if (s.active && s.leader == s.index) s.compared = s.index, s.agreed = s.limit;
#pragma unroll 1
  for (u32 left = __ballot_sync(ALL_LANES, s.active && s.compared != s.leader); left; left &= left - 1) {
    const u32 turn = __ffs(left) - 1;
    const auto its = [&](u32 x) { return __shfl_sync(ALL_LANES, x, turn); };
    const u32 agreed = first_difference<4>(p, its(s.index), its(s.leader), its(s.depth), its(s.limit), [](int) { return true; });
    if (lane() == turn) s.compared = s.leader, s.agreed = agreed;
  }
}

// A cluster becomes a group if its members then skip more than the group has to read.
INLINE void descend(const Params& p, Sequence (&own)[EACH], u32 count) {
  find_leaders(own, count, [&](const Sequence& s) { return make_uint2(s.leader, p.page_table[s.index * p.table_stride + s.probe]); });
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) compare_with_leader(p, own[i]);
  for_active(own, [&](Sequence& s) { atomicAdd(shared().totals + s.leader, 1), atomicMin(shared().depths + s.leader, s.agreed); });
  __syncthreads();
  for_active(own, [&](Sequence& s) {
    const u32 members = shared().totals[s.leader], common = shared().depths[s.leader];
    const u32 tokens = common * p.page_size, gained = tokens - s.depth * p.page_size;
    if (tokens >= SHORTEST_PREFIX && u64(members) * gained > tokens + GROUP_COST) s.group = s.leader, s.depth = common;
    // Each round goes an eighth deeper at least, so that a tree that forks on every page takes few rounds.
    s.probe = max(common, s.probe + s.probe / 8 + 1);
    s.active = members > 1 && s.probe < s.limit;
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

// A group has lost the members that went on to deeper ones, and needs two to be of use.
INLINE void write_groups(const Params& p, Sequence (&own)[EACH], u32 count) {
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) own[i].active = own[i].depth;
  find_leaders(own, count, [](const Sequence& s) { return make_uint2(s.group, s.depth); });
  for_active(own, [&](Sequence& s) { atomicAdd(shared().totals + s.leader, query_rows_of(p, s.index).count); });
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) {
    Sequence& s = own[i];
    const u32 queries = s.active ? query_rows_of(p, s.index).count : 0;
    s.active = s.active && shared().totals[s.leader] > queries;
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
  bool goes_on = false, has_group = false;
#pragma unroll
  for (u32 i = 0; i < EACH; ++i) {
    Sequence& s = own[i] = {i * THREADS + lane() * (THREADS / 32) + warp()};  // A small batch then still has work for every warp.
    if (s.index < count) s.limit = sharable_tokens(p, s.index, query_rows_of(p, s.index)) / p.page_size;
    s.probe = (SHORTEST_PREFIX - 1) / p.page_size, s.compared = NONE;
    goes_on |= s.active = s.probe < s.limit;
  }
#pragma unroll 1
  for (u32 i = thread(); i < p.entries; i += THREADS) p.prefixes[i] = i ? -1 : 0;
#pragma unroll 1
  while (__syncthreads_or(goes_on)) {
    descend(p, own, count);
    goes_on = false;
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) goes_on |= own[i].active, has_group |= own[i].depth > 0;
  }
  if (__syncthreads_or(has_group)) write_groups(p, own, count);
}
