{# Computes q·k for MLA's few rows, with the queries of latent_queries.cuh. #}
{% set rotary = shape.key_size > shape.value_size %}
{% set records = shape.cache.template == "records" %}
{% set narrows = tiling.widens_fragments and "bfloat16" in (shape.q_dtype, shape.cache.operand) %}
{% if narrows %}
{% include "attention/query_range.cuh" %}

{% endif %}
constexpr int KEY_STEPS = WARP_COLUMNS / 16;

struct Queries {
  u32 latent[KEY_STEPS][4] = {};
{% if rotary %}
  u32 rotary[4] = {};
{% endif %}
{% if narrows %}
  float factor[OWN_ROWS];  // It undoes this warp's scaling of a row.
{% endif %}

  // This leaves `early` empty, so that it takes no registers in the main loop.
  INLINE Queries(const Params& p, const Item& item, EarlyQueries& early) {
    if (!p.q_aligned) early.read<false>(p, item);
    for_own_rows([&](int row) {
{% if rotary %}
      const uint4 both = early.rotary[row];
      rotary[row] = lane() % 2 ? both.z : both.x, rotary[2 + row] = lane() % 2 ? both.w : both.y;
{% endif %}
{% if narrows %}
      LargestQuery largest;
#pragma unroll
      for (const uint4& chunk : early.latent[row]) largest.see(chunk);
  {% if rotary and not records %}
      largest.see(rotary[row]), largest.see(rotary[2 + row]);
  {% endif %}
      const QueryRange<ROW_LANES> range(largest);
      factor[row] = range.down;
  {% if rotary and not records %}
      rotary[row] = range.narrow(rotary[row]), rotary[2 + row] = range.narrow(rotary[2 + row]);
  {% endif %}
{% else %}
      // The mask changes no value. Without it, ptxas leaves the words where they were loaded, and moves them for each product.
      const u32 kept = unhoisted(own_row(row) < rows_of(item) ? ~0u : 0);
{% endif %}
#pragma unroll
      for (int i = 0; i < LATENT_CHUNKS; ++i) {
{% for word in "xyzw" %}
        latent[2 * i + {{ loop.index0 // 2 }}][{{ loop.index0 % 2 * 2 }} + row] = {{ ("range.narrow(%s)" if narrows else "kept & %s") % ("early.latent[row][i]." ~ word) }};
{% endfor %}
      }
    });
    early = {};
  }
};

// Points into the nth of the tokens that this lane has in the right operands.
template <class Words> INLINE const Words* in_key(const u8* keys, u32 byte, int n, int later_chunks = 0) {
  const u32 first = KeyTile::byte(token_warp() * WARP_TOKENS + lane() / ROW_LANES, byte);
  return reinterpret_cast<const Words*>(keys + KeyTile::moved(first, 8 * n, later_chunks));
}

INLINE void add_latents(Scores& scores, const Queries& q, const u8* keys) {
  constexpr int TOKEN_BLOCKS = WARP_TOKENS / 8, CHUNK_STEPS = KEY_STEPS / (2 * OWN_PANELS);
  const u32 first_byte = column_warp() * OWN_PANELS * PANEL_WIDTH + lane_in_row() * 32;
#pragma unroll
  for (int chunk = 0; chunk < 2 * OWN_PANELS; ++chunk) {
    float4 k[TOKEN_BLOCKS];
#pragma unroll
    for (int n = 0; n < TOKEN_BLOCKS; ++n)
      k[n] = load_shared(in_key<float4>(keys, first_byte, n, chunk / 2 * PANEL + chunk % 2));
#pragma unroll
    for (int step = 0; step < CHUNK_STEPS; ++step)
#pragma unroll
      for (int n = 0; n < TOKEN_BLOCKS; ++n) {
        const u32 words[] = {__float_as_uint(k[n].x), __float_as_uint(k[n].y), __float_as_uint(k[n].z), __float_as_uint(k[n].w)};
        const uint2 pairs = {{ "widen_keys(words[step])" if tiling.widens_fragments else "{words[2 * step], words[2 * step + 1]}" }};
        add_key_fragment<{{ "f16" if tiling.widens_fragments else "Operand" }}>(scores, 0, n, q.latent[chunk * CHUNK_STEPS + step], pairs);
      }
  }
}
{% if rotary %}

INLINE void add_rotary_parts(Scores& scores, const Queries& q, const u8* keys) {
  constexpr int START = VALUE_SIZE * HELD_BITS / 8;
#pragma unroll
  for (int n = 0; n < WARP_TOKENS / 8; ++n) {
  {% if records %}
    const uint2 stored = *in_key<uint2>(keys, START + 2 * rotary_element(), n), pairs = {rotary_operand(stored.x), rotary_operand(stored.y)};
  {% elif tiling.widens_fragments %}
    const uint2 pairs = widen_keys(*in_key<u32>(keys, START + rotary_element(), n));
  {% else %}
    const uint2 pairs = *in_key<uint2>(keys, START + 2 * rotary_element(), n);
  {% endif %}
    add_key_fragment<Operand>(scores, 0, n, q.rotary, pairs);
  }
}
{% endif %}

INLINE Scores multiply_keys(const Queries& q, const u8* keys) {
  Scores scores = {};
  add_latents(scores, q, keys);
{% if rotary and not records %}
  add_rotary_parts(scores, q, keys);
{% endif %}
{% if narrows %}
  for_own_rows([&](int row) {
#pragma unroll
    for (int i = 0; i < OWN_TOKENS; ++i) scores.at(row, i) *= q.factor[row];
  });
{% endif %}
{% if records %}
  apply_scales(scores, keys, WIDENING_LOSS);
  {% if rotary %}
  add_rotary_parts(scores, q, keys);
  {% endif %}
{% endif %}
  add_partial_scores(scores);
  return scores;
}
