{# Without a draft tree, a token's position is its index, and a query sees one range of positions. #}
INLINE void note_positions(const Params&, const Item&) {}
INLINE int position_of(const Params& p, const Item& item, int query) { return position_in_order(p, item, query); }
INLINE int key_position(const Params&, const Item&, int token) { return token; }

INLINE void hide_unseen(const Params& p, const Item& item, const Tile& tile, Scores& scores, int row) {
  const int2 range = visible_range(p, item, tile, query_of(item, own_row(row)));
  const u32 count = max(range.y - range.x, 0), first = tile.start + own_token(0) - range.x;
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i)
    if (first + token_step(i) >= count) scores.at(row, i) = -INF;
}
