{# A persistent block lists its segments in shared memory, so that the main loop never waits for a length. #}
// The whole block calls this. It returns a cursor at or shortly before the start of the block's share.
INLINE Cursor find_share(const Params& p, const Survey& survey) {
{% if not tiling.tiled %}
  if (p.requests <= SEGMENTS && warp() > 0) return {};  // Only the warp that makes the list reads the cursor.
{% endif %}
  Cursor cursor = first_cursor(p, survey);
  const BlockRole role = role_of(cursor);
  if (cursor.end_work_id <= SEGMENTS || is_round_robin(cursor)) return cursor;  // list_segments needs no more than this.
  const int each = u32(cursor.end_work_id + THREADS - 1) / THREADS, first = thread() * each;
  u32 cost = 0;
#pragma unroll 1
  for (int work_id = first; work_id < min(first + each, cursor.end_work_id); ++work_id) cost += cost_of_work(p, cursor, work_id);
  u32 before = running_sum(cost), total = 0;
  if (lane() == 31) shared().warp_costs[warp()] = before;
  __syncthreads();
  before -= cost;
#pragma unroll
  for (int w = 0; w < THREADS / 32; ++w) {
    total += shared().warp_costs[w];
    if (w < warp()) before += shared().warp_costs[w];
  }
  if (!cursor.share) cursor.share = share_of(total, role);
  cursor.work_id = first, cursor.position = before;
  const u32 from = role.share * cursor.share;
  cursor.stop = min(from + cursor.share, total);
  if (from >= total) {
    cursor.end_work_id = 0;
    return cursor;
  }
  if (from - before < cost) shared().cursor = cursor;
  __syncthreads();
  if (warp() == 0) cursor = shared().cursor, sync_warp();  // list_segments overwrites it next.
  return cursor;
}

// One warp calls this. It lists the block's segments among the next work ids.
INLINE void list_segments(const Params& p, Cursor cursor) {
  const Segment s = next_segment(p, cursor);
  const u32 taken = __ballot_sync(ALL_LANES, s.begin < s.end);
  u32 rank = __popc(taken & ((1u << lane()) - 1));
{% if not tiling.tiled %}
  if (!is_round_robin(cursor) && taken & taken - 1) rank = reordered(s, rank, taken);
{% endif %}
  if (s.begin < s.end) shared().segments[rank] = s;
  if (lane() == 0) {
    shared().cursor = cursor;
    shared().listed = __popc(taken);
  }
}

INLINE bool is_done(const Cursor& cursor) { return cursor.work_id >= cursor.end_work_id; }

// Returns the listed segment that has the split after this one, or null.
INLINE const Segment* segment_after(const Segment& s, Split split) {
{% if shape.batch_invariant %}
  if (split.end < s.end) return &s;
{% endif %}
  return &s + 1 < shared().segments + shared().listed ? &s + 1 : nullptr;
}

template <class Visit> INLINE void for_each_split(Visit visit) {
#pragma unroll 1
  for (int i = 0; i < shared().listed; ++i) {
    const Segment& s = shared().segments[i];
{% if shape.batch_invariant %}
#pragma unroll 1
    for (int begin = s.begin; begin < s.end; begin += s.split_tiles)
      visit(s, Split{begin, min(begin + s.split_tiles, s.end), begin / s.split_tiles});
{% else %}
    visit(s, Split{s.begin, s.end, s.split});
{% endif %}
  }
}
