{# Computes q·k, with queries that are staged in shared memory. #}
constexpr int KEY_LOADS = KEY_PADDED / 16 / STEPS, OWN_LOADS = (KEY_LOADS + COLUMN_WARPS - 1) / COLUMN_WARPS;
constexpr int QUERY_STEPS = STEPS * sizeof(KeyOperand) / 2;  // One load of a key takes this many of q.

// Column warps take turns at the loads of a key, so that none repeats another's products.
INLINE bool has_load(int load) { return (load + 1) * COLUMN_WARPS <= KEY_LOADS || load * COLUMN_WARPS + column_warp() < KEY_LOADS; }

struct Queries {
  static INLINE void read(u32 (&x)[4], int block, int load, int step) {
    const u32 own = QueryTile::chunk((first_warp_row() + lane() % 16) % ROWS, column_warp() * QUERY_STEPS * 2 + lane() / 16);
    const PatchLoader<KeyOperand, QueryTile> patches = {shared_address(shared().queries), own};
    patches.load(x, block * 16, (load * COLUMN_WARPS * QUERY_STEPS + step) * 2);
  }
{% if tiling.holds_queries %}

  u32 held[OWN_LOADS][QUERY_STEPS][4] = {};
  INLINE Queries() {
#pragma unroll
    for (int i = 0; i < OWN_LOADS * QUERY_STEPS; ++i)
      if (has_load(i / QUERY_STEPS)) read(held[i / QUERY_STEPS][i % QUERY_STEPS], 0, i / QUERY_STEPS, i % QUERY_STEPS);
  }
  INLINE void get(u32 (&x)[4], int, int load, int step) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = held[load][step][i];
  }
{% else %}
  INLINE void get(u32 (&x)[4], int block, int load, int step) const { read(x, block, load, step); }  // Registers cannot hold them all.
{% endif %}
};

INLINE Scores multiply_keys(const Queries& queries, const u8* keys) {
  const auto patches = row_major(TileView<Held, KeyTile>{shared_address(keys), token_warp() * WARP_TOKENS, column_warp() * 2});
  Scores scores = {};
#pragma unroll
  for (int load = 0; load < OWN_LOADS; ++load) {
    if (!has_load(load)) break;
    LeftOperand<KeyOperand, ROW_BLOCKS, 16 * STEPS> q;
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * QUERY_STEPS; ++i) queries.get(q.x[i % QUERY_STEPS][i / QUERY_STEPS], i / QUERY_STEPS, load, i % QUERY_STEPS);
{% if tiling.widens_fragments and not tiling.multiplies_in_fp8 %}
#pragma unroll
    for (int n = 0; n < WARP_TOKENS / 8; n += 2) {
      u32 k[4];
      patches.load(k, n * 8, load * COLUMN_WARPS * 2);
      const KeyWidener widener(keys, token_warp() * WARP_TOKENS + n * 8, (load * COLUMN_WARPS + column_warp()) * STEPS * 16);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Wide wide = widener.widen(i, k[i]);
#pragma unroll
        for (int pair = 0; pair < STEPS; pair += 2)
#pragma unroll
          for (int m = 0; m < ROW_BLOCKS; ++m)
            add_key_fragment<Operand>(scores, m, n + i / 2, q.x[(i % 2 * STEPS + pair) / 2][m], {wide.pairs[pair], wide.pairs[pair + 1]});
      }
    }
{% else %}
    add_abt(scores, q, patches, load * COLUMN_WARPS * 2);
{% endif %}
  }
{% if tiling.divides_head_dim %}
  add_partial_scores(scores);
{% endif %}
  return scores;
}
