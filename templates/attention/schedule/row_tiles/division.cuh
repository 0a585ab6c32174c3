{# What a block's number means, and which item a slot's number means. #}
// Where an item lies. Siblings are blocks that take neighbouring row tiles through the same tokens side by side.
struct Slot {
  int request;
  int head, first_row, siblings, sibling;  // the first row is that of all siblings together
};

INLINE Item read_item(const Params& p, const Slot& slot) {
  Item item = {read_request(p, slot.request)};
  if (!is_served(p, item) || u32(slot.first_row) >= item.queries * GROUP) return item;
  item.first_row = slot.first_row + slot.sibling * ROWS, item.head = slot.head;
  const int first_query = u32(slot.first_row) / GROUP;
  find_tiles(p, item, first_query, min(item.queries - 1, u32(slot.first_row + slot.siblings * ROWS - 1) / GROUP));
  return item;
}

INLINE bool is_dealt(const Cursor& cursor) { return cursor.siblings == DEALT; }

// The grid is one row: KV heads, then siblings, then shares. Blocks beyond the last whole share stay idle.
INLINE Seat seat_of(const Cursor& cursor) {
  if (is_dealt(cursor)) return {0, 1, blockIdx.x};
  const u32 columns = KV_HEADS * cursor.siblings;
  return {blockIdx.x / columns, gridDim.x / columns, blockIdx.x % columns};
}

INLINE u32 slots_per_request(const Params& p, int siblings) { return u32(p.row_tiles + siblings - 1) / siblings; }
{% if shape.tokens.ragged %}

// A ragged request's slots start here, which leaves room for its last, partial one and needs no prefix sum.
INLINE int first_slot(const Params& p, int request, int siblings) {
  return offset_at(p, request) * GROUP / (siblings * ROWS) + request;
}
{% endif %}

INLINE Cursor first_cursor(const Params& p, const Survey& survey) {
  constexpr int UNTIL_FOUND = 1 << 30;
  Cursor cursor = {0, UNTIL_FOUND, 0, ALL_COSTS, ALL_COSTS, survey.requests, survey.siblings};
  if (!survey.has_work) cursor.slot_end = 0;
  if (!survey.has_work || is_dealt(cursor)) return cursor;
  cursor.share = 0, cursor.slot_end = survey.requests * slots_per_request(p, survey.siblings);
{% if shape.tokens.ragged %}
  if (p.offsets && p.row_tiles > survey.siblings && survey.requests)
    cursor.slot_end = first_slot(p, survey.requests, survey.siblings);
{% endif %}
  if (seat_of(cursor).share >= seat_of(cursor).shares) cursor.slot_end = 0;
  return cursor;
}

INLINE Slot read_slot(const Params& p, const Cursor& cursor, int slot) {
  const u32 column = seat_of(cursor).column, each = slots_per_request(p, cursor.siblings);
  int request = slot / each;
  u32 number = (request + 1) * each - 1 - slot;  // the longest first
{% if shape.tokens.ragged %}
  if (p.offsets && each > 1) {
    request = 0;
#pragma unroll 1
    for (int step = 1 << (31 - __clz(cursor.requests)); step; step /= 2) {
      const int next = request + step;
      if (next < cursor.requests && int(offset_at(p, next)) * GROUP < i64(slot - next + 1) * (cursor.siblings * ROWS))
        request = next;
    }
    number = min(slot - first_slot(p, request, cursor.siblings), each);
  }
{% endif %}
  return {request, int(column % KV_HEADS), int(number * cursor.siblings * ROWS), cursor.siblings, int(column / KV_HEADS)};
}

INLINE u32 cost_of_slot(const Params& p, const Cursor& cursor, int slot) {
  return stream_k_cost(read_item(p, read_slot(p, cursor, slot)));
}

// The slot to look at after an empty one. A long request of another tier leaves thousands.
INLINE int slot_after_empty(const Params& p, const Cursor& cursor, const Slot& slot, int number) {
{% if shape.tokens.ragged %}
  if (p.offsets && p.row_tiles > cursor.siblings) return first_slot(p, slot.request + 1, cursor.siblings);
{% endif %}
  return number + 1;
}

// Called by a warp. Deals go round the blocks, request by request and head by head, so that at any time the GPU
// works on few heads. A block's slots are the two row tiles of each deal that it gets. The request is −1 for none.
INLINE Slot deal_slot(const Params& p, Cursor& cursor, u32 slot) {
  const u32 deal = slot / 2 * gridDim.x + blockIdx.x;
  u32 before = 0, within = 0, row_tiles = 1;
  int request = -1;
#pragma unroll 1
  for (int first = 0; first < cursor.requests; first += 32) {
    const Request r = read_request(p, min(first + lane(), cursor.requests - 1));
    const u32 own = r.index == first + lane() && is_served(p, r) ? row_tiles_of(r) : 0;
    const u32 end = before + running_sum(deals_of(own));
    int at = 0;
#pragma unroll
    for (int step = 16; step; step /= 2) at += __shfl_sync(ALL_LANES, end, at + step - 1) <= deal ? step : 0;
    const u32 its_end = __shfl_sync(ALL_LANES, end, at), its_tiles = __shfl_sync(ALL_LANES, own, at);
    if (deal >= before && deal < its_end)
      request = first + at, row_tiles = its_tiles, within = deal + deals_of(its_tiles) - its_end;
    before = __shfl_sync(ALL_LANES, end, 31);
  }
  if ((cursor.slot + SEGMENTS) / 2 * gridDim.x + blockIdx.x >= before) cursor.slot_end = cursor.slot + SEGMENTS;
  const u32 pairs = (row_tiles + 1) / 2, shorter = within % pairs, longer = row_tiles - 1 - shorter;
  if (slot % 2 && shorter == longer) request = -1;
  return {request, int(within / pairs), int((slot % 2 ? shorter : longer) * ROWS), 1, 0};
}

// Called by a warp, of which each lane takes one of the next slots. Most segments are empty.
INLINE Segment next_segment(const Params& p, Cursor& cursor) {
  const Seat seat = seat_of(cursor);
  const int number = cursor.slot + lane();
  const bool exists = lane() < SEGMENTS && number < cursor.slot_end, dealt = is_dealt(cursor);
  Slot slot = {-1};
  if (dealt) slot = deal_slot(p, cursor, number);
  else if (exists) slot = read_slot(p, cursor, number);
  Segment s = {};
  if (exists && slot.request >= 0) s = {read_item(p, slot)};
  const int next = exists && !dealt && !s.tiles ? slot_after_empty(p, cursor, slot, number) : number + 1;
  cursor.slot = __shfl_sync(ALL_LANES, next, SEGMENTS - 1);
  const u32 end = pass_costs(cursor, dealt ? 0 : stream_k_cost(s), seat);
  if (s.tiles && rows_of(s) > 0) cut(p, s, dealt ? 0 : end - s.tiles, cursor.share, seat);
  return s;
}
