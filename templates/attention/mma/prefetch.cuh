{# Brings lengths and the first entries of the page table to L1. Once all SMs load tiles, a look-up that leaves the SM
   waits behind them. #}
// Each `use` belongs to one warp and has a target of its own, since the copies of several may be on their way at once.
INLINE void prefetch_to_l1(const int* entry, int use) { prefetch_by_copy(entry, shared().prefetched_entries[use] + lane()); }

// One warp calls this. Each lane asks for a sector.
INLINE void prefetch_lengths(const Params& p) {
  prefetch_to_l1(p.seq_lens + min(lane() * SECTOR_ENTRIES, p.requests - 1), 3);
  if (p.offsets) prefetch_to_l1(static_cast<const int*>(p.offsets) + min(lane() * SECTOR_ENTRIES, p.requests), 4);
}

INLINE void prefetch_pages(const Params& p, const Segment& s) {
  if (warp() != 1) return;
  const u32 last = (min(tile_of(s, s.end).start, s.high) - 1) / PAGE;
  prefetch_to_l1(p.page_table + s.index * p.table_stride + min(tile_of(s, s.begin).start / PAGE + lane() * SECTOR_ENTRIES, last), 2);
}
