{# Warps that divided the tokens add their outputs up in shared memory, a band of columns at a time. #}
constexpr int BAND = {{ tiling.band }};  // A band has this many of each column warp's columns.
using Staging = float[TOKEN_WARPS][ROWS][COLUMN_WARPS * BAND + ROW_PADDING];
static_assert(sizeof(Staging) <= sizeof(Shared::stages[0]), "it borrows a spent stage");

// A thread takes a few vectors of one row, so that one pass serves all rows and a row's weights are worked out once.
constexpr int BAND_VECTORS = COLUMN_WARPS * BAND / 4, BAND_LANES = WORKERS / ROWS < BAND_VECTORS ? WORKERS / ROWS : BAND_VECTORS;
constexpr int OWN_VECTORS = (BAND_VECTORS + BAND_LANES - 1) / BAND_LANES;
INLINE u32 staged_column(int v) { return (v * BAND_LANES + thread() % BAND_LANES) * 4; }
INLINE bool is_staged(int v) { return BAND_VECTORS % BAND_LANES == 0 || staged_column(v) < 4 * BAND_VECTORS; }

template <class Visit> INLINE void for_own_columns(int band, const float4 (&vectors)[OWN_VECTORS], Visit visit) {
#pragma unroll
  for (int v = 0; v < OWN_VECTORS; ++v) {
    const u32 in_warp = band * BAND + staged_column(v) % BAND, column = staged_column(v) / BAND * WARP_COLUMNS + in_warp;
    if (is_staged(v) && in_warp < WARP_COLUMNS && column < VALUE_SIZE) visit(column, vectors[v]);
  }
}

INLINE void store_band(const Params& p, const Segment& s, Split split, const Rows& rows, const Staging& staging, int band) {
  const u32 row = thread() / BAND_LANES;
  if (row >= rows_of(s)) return;
{% if shape.joins_prefixes %}
  const PrefixResult prefix(p, s, split, row);
  float4 sums[OWN_VECTORS] = {};
  for_own_columns(band, sums, [&](u32 column, const float4& sum) { sums[&sum - sums] = prefix.at<float4>(column); });
  const Stats total = join_stats(p, s, split, rows, row, prefix);
#pragma unroll
  for (float4& sum : sums) sum = scaled(sum, prefix.weight(total));
{% else %}
  const Stats total = join_stats(p, s, split, rows, row);
  float4 sums[OWN_VECTORS] = {};
{% endif %}
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w) {
    const float weight = warp_weight(s, rows, row, w, total);
#pragma unroll
    for (int v = 0; v < OWN_VECTORS; ++v)
      if (is_staged(v)) sums[v] = plus_scaled(sums[v], *reinterpret_cast<const float4*>(staging[w][row] + staged_column(v)), weight);
  }
  const bool has_stats = band == 0 && thread() % BAND_LANES == 0;
  if (s.splits > 1) {
    Partial& partial = partial_of(p, s, split.index);
    for_own_columns(band, sums, [&](u32 column, float4 x) { partial.output[row][column / 4] = x; });
    if (has_stats) partial.stats[0][row] = total;
  } else {
    const float factor = normaliser(p, s, total);
    Out* const out = out_row(p, s, row);
    for_own_columns(band, sums, [&](u32 column, float4 x) { store_four(p, out + column, scaled(x, factor)); });
    if (has_stats) store_lse(p, s, row, total);
  }
}

INLINE void store_output(const Params& p, const Segment& s, Split split, const Rows& rows, Output& output, u8* memory) {
  Staging& staging = *reinterpret_cast<Staging*>(memory);
#pragma unroll 1
  for (u32 band = 0, bit = 1; band * BAND < WARP_COLUMNS; ++band, bit *= 2) {
    if (band > 0) sync_workers();
    store_columns<BAND>(staging[token_warp()], output, bit);
    sync_workers();
    store_band(p, s, split, rows, staging, band);
  }
}
