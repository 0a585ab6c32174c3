{# Looks for bad data in a request's table. Needs a token source's find_spoilt. #}
{% if tiling.tiled and shape.tokens.ragged %}
// Called by the whole block, with a barrier to follow before the first piece.
INLINE void forget_checked_request() {
  if (thread() == 0) shared().checked_request = -1;
}

// Every row tile answers for the request's whole table, which may be far longer than its window. A block takes a
// request's row tiles one after another, so it scans the table for the first of them alone. Ends in a barrier.
INLINE u32 check_table(const Params& p, const Item& item, Piece piece) {
  const u32 spoilt = find_spoilt(p, item, shared().checked_request == item.index ? Piece{} : piece);
  const bool scanned_all = piece.end - piece.begin == item.tiles;
  if (thread() == 0 && scanned_all && !spoilt) shared().checked_request = item.index;
  return spoilt;
}
{% else %}
INLINE void forget_checked_request() {}
INLINE u32 check_table(const Params& p, const Item& item, Piece piece) { return find_spoilt(p, item, piece); }
{% endif %}
