{# A warp that saw every token of its rows stores them from its registers, whole sectors at a time. #}
// Four neighbouring columns, of the 16 from 16 n.
INLINE float4 four_columns(Output& output, int row, int n) {
  const auto x = [&](int i) { return output.at(row, 4 * n + i); };
{% if a.quantized %}
  return {x(0), x(2), x(1), x(3)};  // widening parted the even columns from the odd ones
{% else %}
  // An even lane takes its neighbour's pair of the first 8 columns, in exchange for its own pair of the second 8.
  const bool odd = lane() % 2;
  const float first = __shfl_xor_sync(ALL_LANES, odd ? x(0) : x(2), 1), second = __shfl_xor_sync(ALL_LANES, odd ? x(1) : x(3), 1);
  return odd ? float4{first, second, x(2), x(3)} : float4{x(0), x(1), first, second};
{% endif %}
}

INLINE void store_output(const Params& p, const Segment& s, Piece piece, Output& output, const float (&factor)[OWN_ROWS]) {
  constexpr int STEPS = (VALUE_SIZE < WARP_COLUMNS ? VALUE_SIZE + 15 : WARP_COLUMNS) / 16;
  const u32 first = column_warp() * WARP_COLUMNS + {{ "lane() % 4 * 4" if a.quantized else "lane() % 2 * 8 + (lane() & 2) * 2" }};
  for_own_rows([&](int own) {
    float4 x[STEPS];
#pragma unroll
    for (int n = 0; n < STEPS; ++n) x[n] = scaled(four_columns(output, own, n), factor[own]);
    const auto each_vector = [&](auto store) {
#pragma unroll
      for (int n = 0; n < STEPS; ++n)
        if (VALUE_SIZE == COLUMN_WARPS * WARP_COLUMNS || first + 16 * n < VALUE_SIZE) store(n);
    };
    const int row = own_row(own);
    if (row >= rows_of(s)) return;
    if (s.pieces == 1) {
      Out* to = out_row(p, s, row) + first;
      if (p.out_aligned) each_vector([&](int n) { store_four<true>(to + 16 * n, x[n]); });
      else each_vector([&](int n) { store_four<false>(to + 16 * n, x[n]); });
    } else {
      float4* to = partial_of(p, s, piece.index).output[row] + first / 4;
      each_vector([&](int n) { to[4 * n] = x[n]; });
    }
  });
}
