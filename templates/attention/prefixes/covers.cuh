{# The prefix pass has no idle rows. Its spare warps check `prefixes` against this call's own lengths, offsets and table. #}
// A whole warp calls this. A sequence is covered only if its group computes exactly what it would have computed itself.
// Otherwise it reads all of its tokens, so that a stale or damaged `prefixes` costs only time.
INLINE Cover find_cover(const Params& p, u32 groups, u32 sequence) {
  const Membership membership = memberships(p)[sequence];
  const QueryRows rows = query_rows_of(p, sequence);
  const u32 sharable = sharable_tokens(p, sequence, rows);
  if (membership.group >= groups) return {};
  const Request group = read_request(p, membership.group);
  const u32 within = membership.first_place - group.first_query;
  if (!group.live || group.length > sharable || within >= group.queries || rows.count > group.queries - within) return {};
  const u32 query = min(lane(), rows.count - 1), pages = (group.length + PAGE - 1) / PAGE;
  const Place place = place_at(p, membership.first_place + query);
  const bool has_pages = first_difference<8>(p, sequence, group.index, 0, pages, [&](int page) { return is_page(p, page); }) == pages;
  const bool is_covered = __all_sync(ALL_LANES, has_pages & place.sequence == sequence & place.row == rows.first + query);
  return is_covered ? Cover{group.length, membership.first_place} : Cover{};
}

// Each block lends `warps` warps. Neighbouring sequences go to different blocks.
INLINE void fill_idle_rows(const Params& p, int groups, u32 own, u32 warps) {
#pragma unroll 1
  for (u32 sequence = own * gridDim.x + blockIdx.x; sequence < p.sequences; sequence += warps * gridDim.x) {
    const Cover cover = find_cover(p, groups, sequence);
    if (lane() == 0) covers(p)[sequence] = cover;
  }
}
