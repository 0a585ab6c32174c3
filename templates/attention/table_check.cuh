{# Looks for bad data in a request's table. Needs a token source's find_invalid. #}
{% if tiling.tiled and shape.tokens.ragged %}
// The whole block calls this, and a barrier must follow before the first split.
INLINE void forget_checked_request() {
  if (thread() == 0) shared().checked_request = -1;
}

// Every row tile checks the request's whole table, which may be far longer than its window. A block takes a request's row tiles
// one after another, so it scans the table only for the first of them. This ends in a barrier.
INLINE u32 check_table(const Params& p, const Item& item, Split split) {
  if (shared().checked_request == item.index) return sync_workers(), 0;
  const u32 invalid = find_invalid(p, item, split);
  const bool scanned_all = split.end - split.begin == item.tiles;
  if (thread() == 0 && scanned_all && !invalid) shared().checked_request = item.index;
  return invalid;
}
{% else %}
INLINE void forget_checked_request() {}
INLINE u32 check_table(const Params& p, const Item& item, Split split) { return find_invalid(p, item, split); }
{% endif %}
