{# Once all SMs load tiles, a read of slots that leaves the SM waits behind them. So each thread prefetches a sector of a
   segment's slots. #}
// Returns null beyond the segment.
INLINE const int* own_sector(const Params& p, const Segment& s) {
  const int entry = s.begin * TILE + thread() * SECTOR_ENTRIES;
  return entry < min(s.end * TILE, s.length) ? list_of(p, s) + entry : nullptr;
}

INLINE void prefetch_next_slots(const Params& p, const Segment& s) {
  if (const int* slots = own_sector(p, s)) prefetch_to_l2(slots);
}

INLINE void prefetch_first_slots(const Params& p) {
  // A copy that nothing reads brings them to L1. Its target is free until the first tile has arrived.
  if (const int* slots = own_sector(p, shared().segments[0])) copy_async<4>(shared_address(shared().queries) + 4 * thread(), slots, 4);
}
