{# Computes the two products of a tile. Each ldmatrix brings 16 tokens by 32 bytes. A cache that is widened in registers
   has loops of its own here, since its fragments change between the load and the product. #}
{% include "tile/moves.cuh" %}

{% include "tile/mma.cuh" %}

constexpr int STEPS = 16 / HELD_BITS;  // One load brings this many steps of 16 elements.
{% if tiling.widens_fragments %}

struct Wide {
  u32 pairs[STEPS];  // One word widens to these.
};
{% include "attention/formats/%s/fragments.cuh" % shape.cache.template %}
{% endif %}
{% if tiling.divides_head_dim %}

// Every column warp adds the parts in the same pairs, and so goes on with the same weights.
INLINE void add_partial_scores(Scores& scores) {
  constexpr int VECTORS = ROW_BLOCKS * WARP_TOKENS / 8, PEERS = WORKERS / COLUMN_WARPS;
  auto parts = reinterpret_cast<float4 (*)[WORKERS]>(shared().{{ "queries" if tiling.holds_queries else "partial_scores" }});
  const auto own = [&](int v) -> float (&)[4] { return scores.x[v % ROW_BLOCKS][v / ROW_BLOCKS]; };
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) parts[v][thread()] = {own(v)[0], own(v)[1], own(v)[2], own(v)[3]};
  sync_workers();
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const auto part = [&](int other) { return load_shared(&parts[v][thread() ^ other * PEERS]); };
    float4 sum = plus_scaled({own(v)[0], own(v)[1], own(v)[2], own(v)[3]}, part(1), 1.f);
    if constexpr (COLUMN_WARPS == 4) sum = plus_scaled(sum, plus_scaled(part(2), part(3), 1.f), 1.f);
    own(v)[0] = sum.x, own(v)[1] = sum.y, own(v)[2] = sum.z, own(v)[3] = sum.w;
  }
}
{% endif %}

// Adds a step of q·k for the nth 8 tokens, where the caller has loaded or widened the keys' fragment itself.
template <class T> INLINE void add_key_fragment(Scores& scores, int block, int n, const u32 (&queries)[4], uint2 keys) {
  mma<T>(scores.x[block][n], queries, keys.x, keys.y);
}

{% include "attention/mma/%s.cuh" % ("keys" if tiling.stages_queries else "latent_keys") %}

{% if tiling.widens_fragments %}
// Takes 16 tokens, as the `early` and the `late` 8, by STEPS blocks of 8 columns from block `first` on.
INLINE void add_widened_values(Output& output, const u32 (&weights)[ROW_BLOCKS][4], const Wide& early, const Wide& late, int first) {
  {% if tiling.transposes_output %}
#pragma unroll
  for (int n = 0; n < STEPS; n += 2) {
    const u32 values[] = {early.pairs[n], early.pairs[n + 1], late.pairs[n], late.pairs[n + 1]};
    mma<f16>(output.x[(first + n) / 2][0], values, weights[0][0], weights[0][2]);
  }
  {% else %}
#pragma unroll
  for (int m = 0; m < ROW_BLOCKS; ++m)
#pragma unroll
    for (int n = 0; n < STEPS; ++n) mma<f16>(output.x[m][first + n], weights[m], early.pairs[n], late.pairs[n]);
  {% endif %}
}

{% endif %}
INLINE void add_values(Output& output, Scores& scores, const u8* values) {
  const auto weights = {{ "to_left<f16, OWN_ROWS>" if tiling.widens_fragments else "pack_weights" }}(scores);
  constexpr int CHUNKS = WARP_COLUMNS * HELD_BITS / 128;
  const TileView<Held, ValueTile> own = {shared_address(values), token_warp() * WARP_TOKENS, column_warp() * CHUNKS};
{% if tiling.widens_fragments %}
  const auto patches = column_major(own);
#pragma unroll
  for (int step = 0; step < WARP_TOKENS / 16; ++step) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
      u32 v[4];
      patches.load_transposed(v, step * 16, chunk);
      const ValueWidener widener(values, token_warp() * WARP_TOKENS + step * 16, column_warp() * WARP_COLUMNS + chunk * STEPS * 8);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Wide early = widener.widen(2 * i, v[2 * i]), late = widener.widen(2 * i + 1, v[2 * i + 1]);
        add_widened_values(output, weights.x[step], early, late, STEPS * (chunk + i));
      }
    }
  }
{% elif tiling.transposes_output %}
  add_atbt(output, own, weights);
{% else %}
  add_ab(output, weights, own);
{% endif %}
}
