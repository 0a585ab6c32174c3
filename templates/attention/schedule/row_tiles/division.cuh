{# Maps a block's index to its role, and a work id to its item. Work ids follow from the offsets without a prefix sum, so
   some are empty. #}
// A work tile says where an item lies. Siblings are blocks that take neighbouring row tiles through the same tokens side by
// side.
struct WorkTile {
  int request;
  int head, first_row, siblings, sibling;  // The first row is that of all siblings together.
};

INLINE Item read_item(const Params& p, const WorkTile& work) {
  Item item = {read_request(p, work.request)};
  if (!is_served(p, item) || u32(work.first_row) >= item.queries * GQA_GROUP) return item;
  item.first_row = work.first_row + work.sibling * ROWS, item.head = work.head;
  const int first_query = u32(work.first_row) / GQA_GROUP;
  find_tiles(p, item, first_query, min(item.queries - 1, u32(work.first_row + work.siblings * ROWS - 1) / GQA_GROUP));
  return item;
}

INLINE bool is_round_robin(const Cursor& cursor) { return cursor.siblings == ROUND_ROBIN; }

// The grid is one row: KV heads, then siblings, then shares. Blocks beyond the last whole share stay idle.
INLINE BlockRole role_of(const Cursor& cursor) {
  if (is_round_robin(cursor)) return {0, 1, blockIdx.x};
  const u32 columns = KV_HEADS * cursor.siblings, share = parts_of(blockIdx.x + 1, columns) - 1;
  return {share, parts_of(gridDim.x + 1, columns) - 1, blockIdx.x - share * columns};
}

INLINE u32 work_ids_per_request(const Params& p, int siblings) { return parts_of(p.row_tiles, siblings); }  // A few too many do no harm.
{% if shape.tokens.ragged %}

// A ragged request's work ids start here, which leaves room for its last, partly filled row tile.
INLINE int first_work_id(const Params& p, int request, int siblings) {
  return offset_at(p, request) * GQA_GROUP / (siblings * ROWS) + request;
}
{% endif %}

INLINE Cursor first_cursor(const Params& p, const Survey& survey) {
  constexpr int UNTIL_FOUND = 1 << 30;
  const int siblings = survey.division.siblings;
  Cursor cursor = {0, UNTIL_FOUND, 0, ALL_COSTS, ALL_COSTS, survey.requests, siblings, survey.division.even_splits};
  if (!survey.has_work) cursor.end_work_id = 0;
  if (!survey.has_work || is_round_robin(cursor)) return cursor;
  cursor.share = cursor.even_splits > 0, cursor.end_work_id = survey.requests * work_ids_per_request(p, siblings);
{% if shape.tokens.ragged %}
  if (p.offsets && p.row_tiles > siblings && survey.requests)
    cursor.end_work_id = first_work_id(p, survey.requests, siblings);
{% endif %}
  if (role_of(cursor).share >= role_of(cursor).shares) cursor.end_work_id = 0;
  return cursor;
}

INLINE WorkTile read_work_tile(const Params& p, const Cursor& cursor, int work_id) {
  const u32 column = role_of(cursor).column, each = work_ids_per_request(p, cursor.siblings);
  int request = work_id / each;
  u32 number = (request + 1) * each - 1 - work_id;  // The longest row tile goes first.
{% if shape.tokens.ragged %}
  if (p.offsets && each > 1) {
    request = 0;
#pragma unroll 1
    for (int step = 1 << (31 - __clz(cursor.requests)); step; step /= 2) {
      const int next = request + step;
      if (next < cursor.requests && int(offset_at(p, next)) * GQA_GROUP < i64(work_id - next + 1) * (cursor.siblings * ROWS))
        request = next;
    }
    number = min(work_id - first_work_id(p, request, cursor.siblings), each);
  }
{% endif %}
  const int head = column % KV_HEADS, first_row = number * cursor.siblings * ROWS, sibling = column / KV_HEADS;
  // Under split-KV all items run at once, so a sibling need not go as far as its neighbours to keep in step.
  if (cursor.even_splits) return {request, head, first_row + sibling * ROWS, 1, 0};
  return {request, head, first_row, cursor.siblings, sibling};
}

// Split-KV is a line on which a share costs 1, and each item has room for all of its splits.
INLINE u32 cost_of(const Cursor& cursor, const Item& item) {
  return cursor.even_splits && item.tiles ? cursor.even_splits : stream_k_cost(item);
}

INLINE u32 cost_of_work(const Params& p, const Cursor& cursor, int work_id) {
  return cost_of(cursor, read_item(p, read_work_tile(p, cursor, work_id)));
}

{% if not shape.batch_invariant %}
INLINE void cut_evenly(Segment& s, u32 first_share, u32 most_splits, const BlockRole& role) {
  const u32 split = role.share - first_share;
  if (split >= most_splits) return;
  const u32 split_tiles = max(SMALLEST_SHARE, parts_of(s.tiles, most_splits));
  s.begin = min(split * split_tiles, s.tiles), s.end = min(s.begin + split_tiles, s.tiles);
  s.splits = (s.tiles + split_tiles - 1) / split_tiles, s.split = split, s.partial_index = first_partial_index(role, first_share);
}

{% endif %}
// Returns the work id to look at after an empty one. A long request of another tier leaves thousands empty.
INLINE int work_id_after_empty(const Params& p, const Cursor& cursor, const WorkTile& work, int number) {
{% if shape.tokens.ragged %}
  if (p.offsets && p.row_tiles > cursor.siblings) return first_work_id(p, work.request + 1, cursor.siblings);
{% endif %}
  return number + 1;
}

// A whole warp calls this. Pairs of row tiles go round robin to the blocks, request by request and head by head, so that at any
// time the GPU works on few heads. A block's work ids are the two row tiles of each pair that it gets. The request is −1 for
// none.
INLINE WorkTile round_robin_work_tile(const Params& p, Cursor& cursor, u32 work_id) {
  const u32 pair = work_id / 2 * gridDim.x + blockIdx.x;
  u32 before = 0, within = 0, row_tiles = 1;
  int request = -1;
#pragma unroll 1
  for (int first = 0; first < cursor.requests; first += 32) {
    const Request r = read_request(p, min(first + lane(), cursor.requests - 1));
    const u32 own = {{ "first + lane() < cursor.requests" if shape.tokens.grouped else "r.index == first + lane()" }} && is_served(p, r) ? row_tiles_of(r) : 0;
    const u32 end = before + running_sum(pairs_of(own));
    int at = 0;
#pragma unroll
    for (int step = 16; step; step /= 2) at += __shfl_sync(ALL_LANES, end, at + step - 1) <= pair ? step : 0;
    const u32 its_end = __shfl_sync(ALL_LANES, end, at), its_tiles = __shfl_sync(ALL_LANES, own, at);
    if (pair >= before && pair < its_end)
      request = first + at, row_tiles = its_tiles, within = pair + pairs_of(its_tiles) - its_end;
    before = __shfl_sync(ALL_LANES, end, 31);
  }
  if ((cursor.work_id + SEGMENTS) / 2 * gridDim.x + blockIdx.x >= before) cursor.end_work_id = cursor.work_id + SEGMENTS;
  const u32 pairs = (row_tiles + 1) / 2, shorter = within % pairs, longer = row_tiles - 1 - shorter;
  if (work_id % 2 && shorter == longer) request = -1;
  return {request, int(within / pairs), int((work_id % 2 ? shorter : longer) * ROWS), 1, 0};
}

// A whole warp calls this, and each lane takes one of the next work ids. Most segments are empty.
INLINE Segment next_segment(const Params& p, Cursor& cursor) {
  const BlockRole role = role_of(cursor);
  const int number = cursor.work_id + lane();
  const bool exists = lane() < SEGMENTS && number < cursor.end_work_id, round_robin = is_round_robin(cursor);
  WorkTile work = {-1};
  if (round_robin) work = round_robin_work_tile(p, cursor, number);
  else if (exists) work = read_work_tile(p, cursor, number);
  Segment s = {};
  if (exists && work.request >= 0) s = {read_item(p, work)};
  const int next = exists && !round_robin && !s.tiles ? work_id_after_empty(p, cursor, work, number) : number + 1;
  cursor.work_id = __shfl_sync(ALL_LANES, next, SEGMENTS - 1);
{% if not shape.batch_invariant %}
  if (round_robin) return s.end = s.tiles, s.splits = 1, s;
{% endif %}
  const u32 end = pass_costs(cursor, round_robin ? 0 : cost_of(cursor, s), role);
  if (!s.tiles || rows_of(s) <= 0) return s;
{% if not shape.batch_invariant %}
  if (cursor.even_splits) return cut_evenly(s, end - cursor.even_splits, cursor.even_splits, role), s;
{% endif %}
  cut(p, s, round_robin ? 0 : end - s.tiles, cursor.share, role);
  return s;
}
