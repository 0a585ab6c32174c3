{# A warp that saw every token of its rows stores them from its registers, a pair of columns at a time. #}
{% if shape.quantized %}
// Widening parted the even columns from the odd ones.
INLINE int pair_column(int n) { return n / 2 * 16 + n % 2 * 2; }
INLINE float2 pair_at(Output& output, int row, int n) {
  return {output.at(row, n / 2 * 4 + n % 2), output.at(row, n / 2 * 4 + n % 2 + 2)};
}
{% else %}
INLINE int pair_column(int n) { return n * 8; }
INLINE float2 pair_at(Output& output, int row, int n) { return {output.at(row, 2 * n), output.at(row, 2 * n + 1)}; }
{% endif %}

INLINE u32 first_column() { return column_warp() * WARP_COLUMNS + lane() % 4 * {{ 4 if shape.quantized else 2 }}; }

template <class Visit> INLINE void each_pair(Visit visit) {
#pragma unroll
  for (int n = 0; n < OWN_COLUMNS / 2; ++n)
    if (VALUE_SIZE == COLUMN_WARPS * WARP_COLUMNS || first_column() + pair_column(n) < VALUE_SIZE) visit(n);
}

INLINE void store_output(const Params& p, const Segment& s, Piece piece, Output& output,
    const float (&factor)[OWN_ROWS]) {
  for_own_rows([&](int own) {
    const int row = own_row(own);
    if (row >= rows_of(s)) return;
    const auto pair = [&](int n) {
      return float2{pair_at(output, own, n).x * factor[own], pair_at(output, own, n).y * factor[own]};
    };
    if (s.pieces > 1) {
      float* to = reinterpret_cast<float*>(partial_of(p, s, piece.index).output[row]) + first_column();
      return each_pair([&](int n) { *reinterpret_cast<float2*>(to + pair_column(n)) = pair(n); });
    }
    u32 pairs[OWN_COLUMNS / 2];
#pragma unroll
    for (int n = 0; n < OWN_COLUMNS / 2; ++n) pairs[n] = pack2<Out>(pair(n).x, pair(n).y);
    Out* to = out_row(p, s, row) + first_column();
    if (p.out_aligned) return each_pair([&](int n) {
      *reinterpret_cast<{{ "u16" if fp8_output else "u32" }}*>(to + pair_column(n)) = pairs[n];
    });
#pragma unroll 1
    for (int half = 0; half < 2; ++half) each_pair([&](int n) {
      to[pair_column(n) + half].bits = pairs[n] >> half * 8 * sizeof(Out);
    });
  });
}
