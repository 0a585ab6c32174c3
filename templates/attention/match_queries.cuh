{# Prepares queries for a cache that is widened. #}
{% if tiling.widens_fragments %}
// Widening gives a thread a whole word of a key's neighbouring elements, so a query's are reordered to match.
{% endif %}
{% if shape.rescales_queries %}
// Queries become f16, which widens far more cheaply; a power of two for each row keeps their range.
{% endif %}
// QUERY_LANES lanes share a row. Each takes runs of QUERY_RUN chunks.
constexpr int QUERY_RUNS = (QUERY_CHUNKS + QUERY_LANES * QUERY_RUN - 1) / (QUERY_LANES * QUERY_RUN);

template <class Visit> INLINE void for_own_runs(Visit visit) {
#pragma unroll {{ 2 if tiling.key_padded <= 128 else 1 }}
  for (int run = 0; run < QUERY_RUNS; ++run) {
    const int first = (run * QUERY_LANES + thread() % QUERY_LANES) * QUERY_RUN;
    if (QUERY_CHUNKS % (QUERY_LANES * QUERY_RUN) == 0 || first < QUERY_CHUNKS) visit(first);
  }
}

// Stores a row in shared memory. `chunk(first, i)` gives the ith chunk of the run that starts at `first`.
template <class Chunk> INLINE void store_matched(u32 row, Chunk chunk) {
{% if shape.rescales_queries %}
  u32 bits = 0;
  const auto larger = [&](u32 pair) { bits = max(bits, max(pair << 17, pair << 1)); };  // The shifts drop the signs, so the exponents lead.
  for_own_runs([&](int first) {
#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) {
      const uint4 x = chunk(first, i);
      larger(x.x), larger(x.y), larger(x.z), larger(x.w);
    }
  });
#pragma unroll
  for (int step = 1; step < QUERY_LANES; step *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, step));
  const u32 exponent = max(bits >> 24, 15) - 14;  // This brings the largest value below 2^15.
  const float up = __uint_as_float((254 - exponent) << 23);
  if (thread() % QUERY_LANES == 0) shared().query_scales[row] = __uint_as_float(exponent << 23);
  const auto narrow = [&](u32 pair) { return pack2<f16>(unpack2<bf16>(pair).x * up, unpack2<bf16>(pair).y * up); };
{% endif %}
  for_own_runs([&](int first) {
    u32 pairs[4 * QUERY_RUN];
#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) {
      const uint4 x = chunk(first, i);
{% for word in "xyzw" %}
      pairs[4 * i + {{ loop.index0 }}] = {{ ("narrow(x.%s)" if shape.rescales_queries else "x.%s") % word }};
{% endfor %}
    }
#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) {
      const auto word = [&](int n) { return {{ "query_pair(pairs, n, i)" if tiling.widens_fragments else "pairs[4 * i + n]" }}; };
      staged_chunk(row, first + i) = {word(0), word(1), word(2), word(3)};
    }
  });
}
{% if not tiling.preloads_queries %}

INLINE void match_queries_to_keys() {
#pragma unroll 1
  for (u32 row = thread() / QUERY_LANES; row < ROWS; row += WORKERS / QUERY_LANES)
    store_matched(row, [&](int first, int i) { return staged_chunk(row, first + i); });
}
{% endif %}
