{# Once all SMs load tiles, a page look-up that leaves the SM waits behind them. So the first entries are brought to L1
   before that. #}
// Only the second warp calls this. PTX has no prefetch that is sure to reach L1, so this is a copy that nothing reads. Each
// `use` has a target of its own, since the copies of several may be on their way at once.
INLINE void prefetch_entry_to_l1(const Params& p, int request, u32 column, int use) {
  copy_async<4>(shared_address(shared().prefetched_entries[use] + lane()), p.page_table + request * p.table_stride + column, 4);
}

INLINE void prefetch_pages(const Params& p, const Segment& s) {
  constexpr u32 SECTOR_ENTRIES = 8;
  if (warp() != 1) return;
  const u32 last = (min(tile_of(s, s.end).start, s.high) - 1) / PAGE;
  prefetch_entry_to_l1(p, s.index, min(tile_of(s, s.begin).start / PAGE + lane() * SECTOR_ENTRIES, last), 2);
}
