{# Copies an aligned q with cp.async, during the end of the split before. #}
{% if shape.has_table_rows %}
// The check of the table would wait behind the tiles that are on their way, so its first entries come with q.
INLINE void prefetch_checked_entries(const Params& p, const Segment& s) {
  const int2 entries = checked_entries(s, {s.begin, s.end}, first_checked_token(p, s), s.length);
  if (const int entry = entries.x + lane() * SECTOR_ENTRIES; entry < entries.y)
    prefetch_by_copy(p.page_table + s.index * p.table_stride + entry, shared().prefetched_entries + lane());
}

{% endif %}
// Each warp takes a run of rows. A lane finds one row's address, and then 8 lanes copy each row.
INLINE void start_queries(const Params& p, const Segment item) {
  constexpr int LANES = 8, RUN = ROWS / WARPS;
  static_assert(RUN <= 32 && RUN % (32 / LANES) == 0, "a lane finds each row, and the warp copies whole steps of them");
  const u32 own = lane(), first_row = warp() * RUN;
{% if shape.has_table_rows %}
  if (first_row == 0) prefetch_checked_entries(p, item);
{% endif %}
  const Query* head = query_chunk(p, item, first_row + own % RUN, 0);
{% if shape.values_in_keys %}
  const Query* tail = query_chunk(p, item, first_row + own % RUN, p.q_head_end) - p.q_head_end;
{% endif %}
  const auto of_row = [](const Query* start, u32 row) {
    return reinterpret_cast<const Query*>(__shfl_sync(ALL_LANES, reinterpret_cast<u64>(start), row));
  };
#pragma unroll {{ 4 if tiling.key_padded <= 256 else 1 }}
  for (u32 step = 0; step < RUN; step += 32 / LANES) {
    const u32 row = step + own / LANES, to = shared_address(shared().queries) + QueryTile::chunk(first_row + row, own % LANES);
    const Query* own_head = of_row(head, row);
{% if shape.values_in_keys %}
    const Query* own_tail = of_row(tail, row);
{% endif %}
#pragma unroll
    for (int first = 0; first < QUERY_CHUNKS; first += LANES) {
      const int column = (first + own % LANES) * CHUNK_ELEMENTS;
      const Query* from = {{ "(column < p.q_head_end ? own_head : own_tail)" if shape.values_in_keys else "own_head" }} + column;
      const bool exists = own_head && column < KEY_SIZE;
      if (column < KEY_PADDED) copy_async<16>(to + first / LANES * QueryTile::PANEL_BYTES, exists ? from : p.q, exists ? 16 : 0);
    }
  }
  commit_copies();
}

INLINE void start_first_queries(const Params& p) {
  if (!shared().listed) return;
  if (p.q_aligned) start_queries(p, shared().segments[0]);
{% if tiling.uses_tma %}
  arrive_at_barrier<QUERIES_BARRIER, WORKERS + 32>();
{% endif %}
}

// TMA's warp calls this before a list's first tile, or else q would queue behind all the stages.
INLINE void await_first_queries() { barrier<QUERIES_BARRIER, WORKERS + 32>(); }  // Only the time depends on this, so the emulator cannot see it.

// No product may still read the warp's rows.
INLINE void start_next_queries(const Params& p, const Segment& s, Split split) {
  if (const Segment* next = segment_after(s, split); next && p.q_aligned) start_queries(p, *next);
}
