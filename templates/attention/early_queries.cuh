{# Where registers allow it, q is loaded a split ahead, so that no split starts with a round trip to memory. #}
struct EarlyQueries {
{% if tiling.preloads_queries %}
  static constexpr int PASS_ROWS = WORKERS / QUERY_LANES, PASSES = (ROWS + PASS_ROWS - 1) / PASS_ROWS;
  static_assert(QUERY_LANES * QUERY_RUN >= QUERY_CHUNKS, "a lane holds one run of each of its rows");
  uint4 chunks[PASSES][QUERY_RUN] = {};

  template <class Visit> static INLINE void for_own_passes(Visit visit) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass)
      if (const u32 row = pass * PASS_ROWS + thread() / QUERY_LANES; ROWS % PASS_ROWS == 0 || row < ROWS) visit(pass, row);
  }

  template <bool ALIGNED> INLINE void read(const Params& p, const Item& item) {
    for_own_passes([&](int pass, u32 row) {
#pragma unroll
      for (int i = 0; i < QUERY_RUN; ++i)
        chunks[pass][i] = load_to_stage<ALIGNED>(p, item, row, thread() % QUERY_LANES * QUERY_RUN + i);
    });
  }

  INLINE void load(const Params& p, const Item& item) {
    if (p.q_aligned) read<true>(p, item);
  }

  INLINE void stage(const Params& p, const Item& item) {
    if (!p.q_aligned) read<false>(p, item);
    for_own_passes([&](int pass, u32 row) {
  {% if tiling.matches_queries %}
      store_matched(row, [&](int, int i) { return chunks[pass][i]; });
  {% else %}
#pragma unroll
      for (int i = 0; i < QUERY_RUN; ++i)
        if (const u32 chunk = thread() % QUERY_LANES * QUERY_RUN + i; chunk < QUERY_CHUNKS) staged_chunk(row, chunk) = chunks[pass][i];
  {% endif %}
    });
  }
{% else %}
  INLINE void load(const Params&, const Item&) {}

  INLINE void stage(const Params& p, const Item& item) {
    if (p.q_aligned) {{ "await_copies<0>()" if tiling.prefetches_queries else "copy_queries<true>(p, item)" }};
    else copy_queries<false>(p, item);
  }
{% endif %}
};
