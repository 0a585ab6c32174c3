{# The two products of a tile. Each ldmatrix brings 16 tokens by 32 bytes. #}
constexpr int KEY_STEPS = KEY_PADDED / 16;

struct Queries {
  static INLINE void load(u32 (&x)[4], int block, int step) {
    const u32 own = QueryTile::chunk((row_warp() * 16 * ROW_BLOCKS + lane() % 16) % ROWS, lane() / 16);
    load_matrices(x, shared_address(shared().queries) + QueryTile::moved(own, block * 16, step * 2));
  }
{% if tiling.holds_queries %}

  u32 held[KEY_STEPS][4];
  INLINE Queries() {
#pragma unroll
    for (int step = 0; step < KEY_STEPS; ++step) load(held[step], 0, step);
  }
  INLINE void get(u32 (&x)[4], int, int step) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = held[step][i];
  }
{% else %}
  INLINE void get(u32 (&x)[4], int block, int step) const { load(x, block, step); }  // too many for registers
{% endif %}
};

INLINE Scores multiply_keys(const Queries& queries, const u8* keys) {
  constexpr int STEPS = 2 / sizeof(Stored);  // in one load
  const u32 own = KeyTile::chunk(token_warp() * WARP_TOKENS + lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
  Scores scores = {};
#pragma unroll
  for (int load = 0; load < KEY_STEPS / STEPS; ++load) {
    u32 q[ROW_BLOCKS][STEPS][4];
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * STEPS; ++i)
      queries.get(q[i / STEPS][i % STEPS], i / STEPS, load * STEPS + i % STEPS);
#pragma unroll
    for (int n = 0; n < WARP_TOKENS / 8; n += 2) {
      u32 k[4];
      load_matrices(k, shared_address(keys) + KeyTile::moved(own, n * 8, load * 2));
{% if shape.quantized %}
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint2 wide = widen_keys(k[i]);
#pragma unroll
        for (int m = 0; m < ROW_BLOCKS; ++m) mma(scores.x[m][n + i / 2], q[m][i % 2], wide.x, wide.y);
      }
{% else %}
#pragma unroll
      for (int m = 0; m < ROW_BLOCKS; ++m) {
        mma(scores.x[m][n], q[m][0], k[0], k[1]);
        mma(scores.x[m][n + 1], q[m][0], k[2], k[3]);
      }
{% endif %}
    }
  }
  return scores;
}

INLINE void add_values(Output& output, const Weights& weights, const u8* values) {
  constexpr int CHUNKS = WARP_COLUMNS * sizeof(Stored) / 16;
  const u32 own = ValueTile::chunk(token_warp() * WARP_TOKENS + lane() % 16, column_warp() * CHUNKS + lane() / 16);
#pragma unroll
  for (int step = 0; step < WARP_TOKENS / 16; ++step) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
      u32 v[4];
      load_matrices_transposed(v, shared_address(values) + ValueTile::moved(own, step * 16, chunk));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
{% if shape.quantized %}
        const uint2 early = widen_values(v[2 * i]), late = widen_values(v[2 * i + 1]);
#pragma unroll
        for (int m = 0; m < ROW_BLOCKS; ++m) {
          mma(output.x[m][2 * (chunk + i)], weights.x[step][m], early.x, late.x);
          mma(output.x[m][2 * (chunk + i) + 1], weights.x[step][m], early.y, late.y);
        }
{% else %}
#pragma unroll
        for (int m = 0; m < ROW_BLOCKS; ++m) mma(output.x[m][chunk + i], weights.x[step][m], v[2 * i], v[2 * i + 1]);
{% endif %}
      }
    }
  }
}
