{# Divides the requests among the blocks: dealt out whole, in one piece for each SM, or by stream-K. #}
// The grid is (KV heads, shares), so that the heads of one stretch of the cache are read side by side.
// Blocks start on the SMs in turn, so each run of `sm_shares` shares has one block on every SM.
INLINE Seat seat_of(const Cursor&) { return {blockIdx.y, gridDim.y, blockIdx.x}; }

{% include "attention/schedule/requests/choice.cuh" %}

// Whole requests go round the blocks. If the last round would leave most SMs idle, its requests are split over them.
// A hand is a whole request or such a piece.
INLINE void deal(const Params& p, const Survey& survey, Cursor& cursor) {
  u32 hands = cursor.slot_end;
  cursor.last_round_pieces = 1;
  if (hands > p.dealt_shares & hands <= gridDim.y) {  // the blocks beyond the last whole round spare a second turn
    cursor.slot_end = blockIdx.y < hands;
    return;
  }
  if (hands > p.sm_shares & survey.longest > 1) {
    const u32 whole = (parts_of(hands, p.sm_shares) - 1) * p.sm_shares, left = hands - whole;
    const u32 pieces = parts_of(p.sm_shares + 1, left) - 1;
    // A block that has no other turn saves the wait for a tile too, which is about half of the time that DRAM takes.
    const float tile_time = whole < p.dealt_shares ? (1 + DRAM_TIME) / 2 : 1;
    if ((survey.longest - parts_of(survey.longest, pieces)) * tile_time > MERGE_TIME)
      cursor.whole_requests = whole, cursor.last_round_pieces = pieces, hands = whole + left * pieces;
  }
  cursor.slot_end = blockIdx.y < min(hands, p.dealt_shares);
  if (hands > p.dealt_shares & cursor.slot_end) cursor.slot_end = parts_of(hands - blockIdx.y, p.dealt_shares);
}

INLINE Cursor first_cursor(const Params& p, const Survey& survey) {
  Cursor cursor = {0, min(int(survey.end), survey.requests), 0, 0, ALL_COSTS, KEPT_ITEMS};
  const WorkDivision division = fastest_division(p, survey);
  if (division == WorkDivision::DEALT) deal(p, survey, cursor);
  else if (division == WorkDivision::PIECES) cursor.share = 1, cursor.piece_tiles = longest_piece(p, survey);
  return cursor;
}

INLINE bool is_dealt(const Cursor& cursor) { return cursor.last_round_pieces; }

INLINE u32 cost_of(const Item& item, const Cursor& cursor) {
  return cursor.piece_tiles ? parts_of(item.tiles, cursor.piece_tiles) : stream_k_cost(item);
}
INLINE u32 cost_of_slot(const Params& p, const Cursor& cursor, int slot) { return cost_of(read_item(p, cursor, slot), cursor); }

// Takes one of at most `most` equal pieces. They are in neighbouring shares, and the item may have too few tiles for all.
INLINE void take_piece(Segment& s, u32 piece, u32 most, const Seat& seat) {
  s.pieces = 1, s.piece = piece, s.end = s.tiles;
  if (most == 1) return;
  const u32 each = max(1, parts_of(s.tiles, most));
  s.pieces = parts_of(s.tiles, each), s.place = first_place(seat, seat.share - piece);
  s.begin = piece * each, s.end = min(s.begin + each, s.tiles);
}

// A slot is one of the block's turns. A piece goes first, so that its merge runs beside the whole requests.
INLINE Segment dealt_segment(const Params& p, const Cursor& cursor, int slot) {
  const u32 last_hand = blockIdx.y + (cursor.slot_end - 1) * p.dealt_shares;
  const bool has_piece = cursor.last_round_pieces > 1 && last_hand >= cursor.whole_requests;
  u32 request = blockIdx.y + (slot - has_piece) * p.dealt_shares, piece = 0, pieces = 1;
  if (has_piece && slot == 0) {
    const u32 in_round = last_hand - cursor.whole_requests, before = parts_of(in_round + 1, cursor.last_round_pieces) - 1;
    request = cursor.whole_requests + before, pieces = cursor.last_round_pieces, piece = in_round - before * pieces;
  }
  Segment s = {read_item(p, cursor, request)};
  take_piece(s, piece, pieces, seat_of(cursor));
  return s;
}

// Called by a warp, of which each lane takes one of the next slots. Most segments are empty.
INLINE Segment next_segment(const Params& p, Cursor& cursor) {
  const Seat seat = seat_of(cursor);
  const int slot = cursor.slot + lane();
  const bool exists = lane() < SEGMENTS && slot < cursor.slot_end;
  Segment s = {};
  if (is_dealt(cursor)) {
    if (exists) s = dealt_segment(p, cursor, slot);
  } else {
    if (exists) s = {read_item(p, cursor, slot)};
    const u32 cost = cost_of(s, cursor), end = pass_costs(cursor, cost, seat), piece = seat.share - (end - cost);
    if (!cursor.piece_tiles) cut(p, s, end - s.tiles, cursor.share, seat);
    else if (piece < cost) take_piece(s, piece, cost, seat);
  }
  cursor.slot += SEGMENTS, cursor.kept_items = 0;
  return s;
}

// Called by a warp that has several segments of a share. The last goes first, so that its merge runs beside the others
// and the share ends in a whole item. Of just two, the longer one goes last.
INLINE u32 reordered(const Segment& s, u32 rank, u32 taken) {
  const u32 count = __popc(taken);
  const int balance = __reduce_add_sync(ALL_LANES, s.begin >= s.end ? 0 : rank ? s.end - s.begin : s.begin - s.end);
  return count == 2 && balance > 0 ? rank : rank + 1 == count ? 0 : rank + 1;
}
