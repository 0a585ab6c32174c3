{# A block's work, as a list in shared memory, so that the main loop never waits for a length. #}
// Called by the whole block. Returns a cursor at or shortly before the start of its share.
INLINE Cursor find_share(const Params& p, const Survey& survey) {
{% if not tiling.tiled %}
  if (p.requests <= SEGMENTS && warp() > 0) return {};  // only the warp that lists reads it
{% endif %}
  Cursor cursor = first_cursor(p, survey);
  const Seat seat = seat_of(cursor);
  if (cursor.slot_end <= SEGMENTS || is_dealt(cursor)) return cursor;  // list_segments needs no more
  const int each = u32(cursor.slot_end + THREADS - 1) / THREADS, first = thread() * each;
  u32 cost = 0;
#pragma unroll 1
  for (int slot = first; slot < min(first + each, cursor.slot_end); ++slot) cost += cost_of_slot(p, cursor, slot);
  u32 before = running_sum(cost), total = 0;
  if (lane() == 31) shared().warp_costs[warp()] = before;
  __syncthreads();
  before -= cost;
#pragma unroll
  for (int w = 0; w < THREADS / 32; ++w) {
    total += shared().warp_costs[w];
    if (w < warp()) before += shared().warp_costs[w];
  }
  if (!cursor.share) cursor.share = share_of(total, seat);
  cursor.slot = first, cursor.position = before;
  const u32 from = seat.share * cursor.share;
  cursor.stop = min(from + cursor.share, total);
  if (from >= total) {
    cursor.slot_end = 0;
    return cursor;
  }
  if (from - before < cost) shared().cursor = cursor;
  __syncthreads();
  if (warp() == 0) cursor = shared().cursor, sync_warp();  // the list writes it next
  return cursor;
}

// Called by one warp. Lists the block's segments among the next slots.
INLINE void list_segments(const Params& p, Cursor cursor) {
  const Segment s = next_segment(p, cursor);
  const u32 taken = __ballot_sync(ALL_LANES, s.begin < s.end);
  u32 rank = __popc(taken & ((1u << lane()) - 1));
{% if not tiling.tiled %}
  if (!is_dealt(cursor) && taken & taken - 1) rank = reordered(s, rank, taken);
{% endif %}
  if (s.begin < s.end) shared().segments[rank] = s;
  if (lane() == 0) {
    shared().cursor = cursor;
    shared().listed = __popc(taken);
  }
}

INLINE bool is_done(const Cursor& cursor) { return cursor.slot >= cursor.slot_end; }

// The listed segment that has the piece after this one, or null.
INLINE const Segment* segment_after(const Segment& s, Piece piece) {
{% if shape.batch_invariant %}
  if (piece.end < s.end) return &s;
{% endif %}
  return &s + 1 < shared().segments + shared().listed ? &s + 1 : nullptr;
}

template <class Visit> INLINE void for_each_piece(Visit visit) {
#pragma unroll 1
  for (int i = 0; i < shared().listed; ++i) {
    const Segment& s = shared().segments[i];
{% if shape.batch_invariant %}
#pragma unroll 1
    for (int begin = s.begin; begin < s.end; begin += s.piece_tiles)
      visit(s, Piece{begin, min(begin + s.piece_tiles, s.end), begin / s.piece_tiles});
{% else %}
    visit(s, Piece{s.begin, s.end, s.piece});
{% endif %}
  }
}
