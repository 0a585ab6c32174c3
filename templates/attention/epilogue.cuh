{# Joins the warps' results through shared memory, a band of columns at a time, and stores whole rows. #}
constexpr int BAND = {{ t.band }};  // of each column warp
using Staging = float[TOKEN_WARPS][ROWS][COLUMN_WARPS * BAND + 8];  // the 8 spread the rows over the banks

// A row's stats over all token warps. The sink joins the first piece alone.
INLINE Stats join_stats(const Params& p, const Item& item, Piece piece, const Rows& rows, int row) {
{% if a.values_in_keys %}
  Stats total = {LOWEST, 0};
{% else %}
  const float sink = p.sinks && piece.index == 0 ? __ldg(p.sinks + head_of(p, item, row)) * LOG2_E : -INF;
  Stats total = {fmaxf(LOWEST, sink), 0};
{% endif %}
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w) total.x = fmaxf(total.x, shared().stats[w][row].x);
#pragma unroll
  for (int w = 0; w < TOKEN_WARPS; ++w) total.y += shared().stats[w][row].y * exp2_fast(shared().stats[w][row].x - total.x);
{% if not a.values_in_keys %}
  total.y += exp2_fast(sink - total.x);
{% endif %}
{% if beams %}
  const int beam = query_of(item, row);
  if (rows.spoilt >> beam & 1) total.y = is_padding(p, item, beam) ? 0 : NOT_A_NUMBER;
{% elif not a.dense %}
  if (rows.spoilt) total.y = NOT_A_NUMBER;
{% endif %}
  return total;
}

// The band comes as a bit: from an equality the compiler would index the accumulators, and move them to local memory.
INLINE void stage_band(Staging& staging, Output& output, const float (&factor)[OWN_ROWS], u32 band_bit) {
  for_own_rows([&](int row) {
    float* to = staging[token_warp()][own_row(row)] + column_warp() * BAND;
    const auto x = [&](int i) { return output.at(row, i) * factor[row]; };
#pragma unroll
{% if a.quantized %}
    for (int n = 0; n < WARP_COLUMNS / 16; ++n)  // widening parted the even columns from the odd ones
      if (band_bit & 1 << n * 16 / BAND)
        reinterpret_cast<float4*>(to + n * 16 % BAND)[lane() % 4] = {x(4 * n), x(4 * n + 2), x(4 * n + 1), x(4 * n + 3)};
{% else %}
    for (int n = 0; n < WARP_COLUMNS / 8; ++n)
      if (band_bit & 1 << n * 8 / BAND) reinterpret_cast<float2*>(to + n * 8 % BAND)[lane() % 4] = {x(2 * n), x(2 * n + 1)};
{% endif %}
  });
}

INLINE void store_band(const Params& p, const Segment& s, Piece piece, const Staging& staging, int band) {
  constexpr int VECTORS = COLUMN_WARPS * BAND / 4;
#pragma unroll {{ 2 if t.rows > 32 else 1 }}
  for (u32 i = threadIdx.x; i < rows_of(s) * VECTORS; i += WORKERS) {
    const u32 row = i / VECTORS, staged = i % VECTORS * 4, in_warp = band * BAND + staged % BAND;
    const u32 column = staged / BAND * WARP_COLUMNS + in_warp;
    if (in_warp >= WARP_COLUMNS || column >= VALUE_SIZE) continue;
    float4 x = *reinterpret_cast<const float4*>(staging[0][row] + staged);
#pragma unroll
    for (int w = 1; w < TOKEN_WARPS; ++w) x = plus_scaled(x, *reinterpret_cast<const float4*>(staging[w][row] + staged), 1.f);
    if (s.pieces == 1) store_four(p, out_row(p, s, row) + column, x);
    else partial_of(p, s, piece.index).output[row][column / 4] = x;
  }
}

// `memory` is free once every worker has arrived.
INLINE void finish_piece(const Params& p, const Segment& s, Piece piece, const Rows& rows, const Softmax& softmax, Output& output,
                         u8* memory) {
  const bool speaks = column_warp() == 0 && lane() % 4 == 0;
  for_own_rows([&](int row) {
    float sum = softmax.sum[row] + __shfl_xor_sync(ALL_LANES, softmax.sum[row], 1);
    sum += __shfl_xor_sync(ALL_LANES, sum, 2);
    if (speaks) shared().stats[token_warp()][own_row(row)] = {softmax.peak[row], sum};
  });
  sync_workers();
  float factor[OWN_ROWS];
  for_own_rows([&](int own) {
    const int row = own_row(own);
    const Stats total = join_stats(p, s, piece, rows, row);
    factor[own] = exp2_fast(shared().stats[token_warp()][row].x - total.x) * (s.pieces == 1 ? normaliser(p, total) : 1.f);
    if (!speaks || token_warp() > 0 || row >= rows_of(s)) return;
    if (s.pieces == 1) store_lse(p, s, row, total);
    else partial_of(p, s, piece.index).stats[0][row] = total;
  });
  Staging& staging = *reinterpret_cast<Staging*>(memory);
#pragma unroll 1
  for (u32 band = 0, bit = 1; band * BAND < WARP_COLUMNS; ++band, bit *= 2) {
    if (band > 0) sync_workers();
    stage_band(staging, output, factor, bit);
    sync_workers();
    store_band(p, s, piece, staging, band);
  }
  if (s.pieces > 1) merge_pieces(p, s, piece.index);
{% if t.joins_over_queries %}
  else sync_workers();  // the next queries replace the staged rows
{% endif %}
}
