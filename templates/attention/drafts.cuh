{# A draft tree replaces causality among the query tokens, and gives them their positions. #}
constexpr int WORD_TOKENS = OWN_TOKENS < 32 ? OWN_TOKENS : 32;

// All workers call this, and a barrier must follow.
INLINE void note_positions(const Params& p, const Item& item) {
  for (int query = thread(); query < item.queries; query += WORKERS) shared().depths[query] = count_depth(p, item, query);
}

INLINE int position_of(const Params& p, const Item& item, int query) { return prefix_of(p, item) + shared().depths[query]; }

INLINE int key_position(const Params& p, const Item& item, int token) {
  const u32 draft = token - prefix_of(p, item);
  return draft < item.queries ? position_of(p, item, draft) : token;
}

// Returns a visibility bit for each of this thread's tokens, starting at its token number `from`.
INLINE u32 visible_tokens(const Params& p, const Item& item, const Tile& tile, int query, int from) {
  const int position = position_of(p, item, query), first = first_visible(p, position);
  const u32 chunk_end = p.chunk ? position - u32(position) % p.chunk + p.chunk : item.length;
  u32 visible = 0;
#pragma unroll 1
  for (int i = 0; i < WORD_TOKENS; ++i) {
    const int token = tile.start + own_token(from + i), draft = token - prefix_of(p, item);
    const int at = max(key_position(p, item, token), 0);
    if ({{ "token < item.low || " if shape.joins_prefixes }}token >= item.length || at < first || at >= chunk_end) continue;
    const bool given = draft < 0{{ " || (p.lookahead && at - position <= p.lookahead)" if shape.lookahead }};
    visible |= (given ? 1 : draft_row(p, item, query)[draft / 32] >> draft % 32 & 1) << i;
  }
  return visible;
}

INLINE void hide_unseen(const Params& p, const Item& item, const Tile& tile, Scores& scores, int row) {
#pragma unroll
  for (int from = 0; from < OWN_TOKENS; from += WORD_TOKENS) {
    const u32 visible = visible_tokens(p, item, tile, query_of(item, own_row(row)), from);
#pragma unroll
    for (int i = 0; i < WORD_TOKENS; ++i)
      if (!(visible >> i & 1)) scores.at(row, from + i) = -INF;
  }
}
