{# Prepares queries for a cache that is widened. #}
{% if tiling.widens_fragments %}
// Widening gives a thread a whole word of a key's neighbouring elements, so a query's are reordered to match.
{% endif %}
{% if shape.rescales_queries %}
{% include "attention/query_range.cuh" %}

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
  LargestQuery largest;
  for_own_runs([&](int first) {
#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) largest.see(chunk(first, i));
  });
  const QueryRange<QUERY_LANES> range(largest);
  if (thread() % QUERY_LANES == 0) shared().query_scales[row] = range.down;
{% endif %}
  for_own_runs([&](int first) {
    u32 pairs[4 * QUERY_RUN];
#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) {
      const uint4 x = chunk(first, i);
{% for word in "xyzw" %}
      pairs[4 * i + {{ loop.index0 }}] = {{ ("range.narrow(x.%s)" if shape.rescales_queries else "x.%s") % word }};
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
