{# Divides the requests among the blocks: whole and round robin, by split-KV with one split for each SM, or by stream-K. #}
// The grid is (KV heads, shares), so that the heads of one stretch of the cache are read side by side.
// Blocks start on the SMs in turn, so each run of `sm_shares` shares has one block on every SM.
INLINE BlockRole role_of(const Cursor&) { return {blockIdx.y, gridDim.y, blockIdx.x}; }

{% include "attention/schedule/requests/choice.cuh" %}

// Whole requests go round robin to the blocks. If the last round would leave most SMs idle, its requests are split over them. A
// unit is a whole request or such a split.
INLINE void assign_round_robin(const Params& p, const Survey& survey, Cursor& cursor) {
  u32 units = cursor.end_work_id;
  cursor.last_round_splits = 1;
  if (units > p.round_robin_shares & units <= gridDim.y) {  // The blocks beyond the last whole round save a second turn.
    cursor.end_work_id = blockIdx.y < units;
    return;
  }
  if (units > p.sm_shares & survey.longest > 1) {
    const u32 whole = (parts_of(units, p.sm_shares) - 1) * p.sm_shares, left = units - whole;
    const u32 splits = parts_of(p.sm_shares + 1, left) - 1;
    // A block that has no other turn saves the wait for a tile too, which is about half of the time that DRAM takes.
    const float tile_time = whole < p.round_robin_shares ? (1 + DRAM_TIME) / 2 : 1;
    if ((survey.longest - parts_of(survey.longest, splits)) * tile_time > MERGE_TIME)
      cursor.whole_requests = whole, cursor.last_round_splits = splits, units = whole + left * splits;
  }
  cursor.end_work_id = blockIdx.y < min(units, p.round_robin_shares);
  if (units > p.round_robin_shares & cursor.end_work_id) cursor.end_work_id = parts_of(units - blockIdx.y, p.round_robin_shares);
}

// Where there are SMs enough to split every request as often as the longest, a block needs no prefix sum to find its
// split. All requests are then one last round.
INLINE void assign_splits(const Params& p, const Survey& survey, Cursor& cursor) {
  const u32 tiles = longest_split(p, survey), splits = parts_of(survey.longest, tiles), units = splits * cursor.end_work_id;
  if (units <= p.sm_shares) cursor.last_round_splits = splits, cursor.end_work_id = blockIdx.y < units;
  else cursor.share = 1, cursor.split_tiles = tiles;
}

INLINE Cursor first_cursor(const Params& p, const Survey& survey) {
  Cursor cursor = {0, min(int(survey.end), survey.requests), 0, 0, ALL_COSTS, KEPT_ITEMS};
  const WorkDivision division = fastest_division(p, survey);
  if (division == WorkDivision::ROUND_ROBIN) assign_round_robin(p, survey, cursor);
  else if (division == WorkDivision::SPLIT_KV) assign_splits(p, survey, cursor);
  return cursor;
}

INLINE bool is_round_robin(const Cursor& cursor) { return cursor.last_round_splits; }

INLINE u32 cost_of(const Item& item, const Cursor& cursor) {
  return cursor.split_tiles ? parts_of(item.tiles, cursor.split_tiles) : stream_k_cost(item);
}
INLINE u32 cost_of_work(const Params& p, const Cursor& cursor, int work_id) { return cost_of(read_item(p, cursor, work_id), cursor); }

// Takes one of at most `most` equal splits. They are in neighbouring shares, and the item may have too few tiles for all.
INLINE void take_split(Segment& s, u32 split, u32 most, const BlockRole& role) {
  s.splits = 1, s.split = split, s.end = s.tiles;
  if (most == 1) return;
  const u32 each = max(1, parts_of(s.tiles, most));
  s.splits = parts_of(s.tiles, each), s.partial_index = first_partial_index(role, role.share - split);
  s.begin = split * each, s.end = min(s.begin + each, s.tiles);
}

// Here a work id is one of the block's turns. A split goes first, so that its merge runs beside the whole requests.
INLINE Segment round_robin_segment(const Params& p, const Cursor& cursor, int work_id) {
  const u32 last_unit = blockIdx.y + (cursor.end_work_id - 1) * p.round_robin_shares;
  const bool has_split = cursor.last_round_splits > 1 && last_unit >= cursor.whole_requests;
  u32 request = blockIdx.y + (work_id - has_split) * p.round_robin_shares, split = 0, splits = 1;
  if (has_split && work_id == 0) {
    const u32 in_round = last_unit - cursor.whole_requests, before = parts_of(in_round + 1, cursor.last_round_splits) - 1;
    request = cursor.whole_requests + before, splits = cursor.last_round_splits, split = in_round - before * splits;
  }
  Segment s = {read_item(p, cursor, request)};
  take_split(s, split, splits, role_of(cursor));
  return s;
}

// A whole warp calls this, and each lane takes one of the next work ids. Most segments are empty.
INLINE Segment next_segment(const Params& p, Cursor& cursor) {
  const BlockRole role = role_of(cursor);
  const int work_id = cursor.work_id + lane();
  const bool exists = lane() < SEGMENTS && work_id < cursor.end_work_id;
  Segment s = {};
  if (is_round_robin(cursor)) {
    if (exists) s = round_robin_segment(p, cursor, work_id);
  } else {
    if (exists) s = {read_item(p, cursor, work_id)};
    const u32 cost = cost_of(s, cursor), end = pass_costs(cursor, cost, role), split = role.share - (end - cost);
    if (!cursor.split_tiles) cut(p, s, end - s.tiles, cursor.share, role);
    else if (split < cost) take_split(s, split, cost, role);
  }
  cursor.work_id += SEGMENTS, cursor.kept_items = 0;
  return s;
}

// A warp that has several segments of a share calls this. The last goes first, so that its merge runs beside the others and the
// share ends in a whole item. Of just two, the longer one goes last.
INLINE u32 reordered(const Segment& s, u32 rank, u32 taken) {
  const u32 count = __popc(taken);
  const int balance = __reduce_add_sync(ALL_LANES, s.begin >= s.end ? 0 : rank ? s.end - s.begin : s.begin - s.end);
  return count == 2 && balance > 0 ? rank : rank + 1 == count ? 0 : rank + 1;
}
