{# A list of slots may have gaps anywhere. The loader notes them beside each stage, and the workers hide them. #}
{% if shape.tokens.scattered %}
// All loading threads call this. It returns false for a tile that has only gaps.
template <class Pages> INLINE bool note_gaps(const Params& p, const Pages& pages, int stage) {
  const Presence presence = pages.presence(p);
  if (thread() % (32 * {{ tiling.loader_warps }}) == 0) shared().presence[stage] = presence;
  return presence.count;
}

INLINE Tile with_presence(Tile tile, int stage) {
  tile.present = shared().presence[stage].count, tile.words = shared().presence[stage].words;
  return tile;
}

INLINE bool is_empty(const Tile& tile) { return !tile.present; }
INLINE void note_positions(const Params&, const Item&) {}

INLINE void hide_unseen(const Params&, const Item&, const Tile& tile, Scores& scores, int row) {
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) {
    const u32 first = own_token(0) + (token_step(i) & -16);  // A thread's tokens among these 16 share a word.
    if (!(tile.words[first / 32] >> first % 32 & 1 << token_step(i) % 16)) scores.at(row, i) = -INF;
  }
}
{% else %}
template <class Pages> INLINE bool note_gaps(const Params&, const Pages&, int) { return true; }
INLINE Tile with_presence(Tile tile, int) { return tile; }
INLINE bool is_empty(const Tile&) { return false; }
{% endif %}
