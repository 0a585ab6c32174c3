{# Stream-K: all items lie end to end on a line of costs, which is cut into equal shares. #}
constexpr u32 ALL_COSTS = 1u << 31;
constexpr u32 SMALLEST_SHARE = {{ tiling.smallest_share }};

struct Seat {
  u32 share, shares;
  u32 column;  // the blocks of one share differ in their KV head, or in their row tile
};

INLINE u32 stream_k_cost(const Item& item) { return item.tiles ? ITEM_COST + item.tiles : 0; }
INLINE u32 share_of(u32 total, const Seat& seat) { return max(SMALLEST_SHARE, parts_of(total, seat.shares)); }

// Called by a warp with the costs of its lanes' slots. Returns where this lane's ends. A list that holds the whole
// line also sets the share.
INLINE u32 pass_costs(Cursor& cursor, u32 cost, const Seat& seat) {
  const u32 end = cursor.position + running_sum(cost);
  cursor.position = __shfl_sync(ALL_LANES, end, 31);
  if (!cursor.share) cursor.share = share_of(cursor.position, seat);
  if (cursor.position >= cursor.stop) cursor.slot_end = 0;
  return end;
}

// Each block has two places for partial results.
INLINE u32 first_place(const Seat& seat, u32 share) { return 2 * (seat.column * seat.shares + share); }

{% if shape.batch_invariant %}
constexpr int MOST_PIECES = {{ tiling.most_pieces }}, FEWEST_PIECE_TOKENS = 512;
constexpr int SMALLEST_PIECE = (FEWEST_PIECE_TOKENS + TILE - 1) / TILE;

// An item's pieces follow from the item alone. A share takes those that start in it.
INLINE void cut(const Params& p, Segment& s, u32 start, u32 share, const Seat& seat) {
  const bool few_rows = p.may_split && s.queries * GROUP <= {{ tiling.split_rows }};
  s.piece_tiles = few_rows ? max(SMALLEST_PIECE, (s.tiles + MOST_PIECES - 1) / MOST_PIECES) : s.tiles;
  const auto pieces_before = [&](u32 position) {
    return (min(max(position, start) - start, s.tiles) + s.piece_tiles - 1) / s.piece_tiles;
  };
  s.pieces = pieces_before(start + s.tiles);
  // Items that end in the share where they start take turns at one place. At most one other starts there.
  const u32 first_share = start / share;
  s.place = first_place(seat, first_share) + (pieces_before((first_share + 1) * share) < s.pieces);
  s.begin = pieces_before(seat.share * share) * s.piece_tiles;
  s.end = min(pieces_before((seat.share + 1) * share) * s.piece_tiles, s.tiles);
}
{% else %}
// An item has a piece in every share that it touches, unless it is too short to repay a merge.
INLINE void cut(const Params& p, Segment& s, u32 start, u32 share, const Seat& seat) {
  const u32 first_share = start / share, own = seat.share;
  const u32 last_share = s.tiles <= SMALLEST_SHARE ? first_share : (start + s.tiles - 1) / share;
  if (own < first_share || own > last_share) return;
  s.pieces = last_share - first_share + 1, s.piece = own - first_share, s.place = first_place(seat, first_share);
  s.begin = own == first_share ? 0 : own * share - start;
  s.end = own == last_share ? s.tiles : (own + 1) * share - start;
}
{% endif %}
