{# A thread's row comes out of tensor memory. Four lanes transpose their parts, so that a store fills 64 bytes of a row. #}
// Each of four lanes has 16 words of its row. `places` are where the four rows get this lane's quarter.
INLINE void store_transposed(const u32 (&x)[16], u8* const (&places)[4], int offset, int rows) {
  uint4 transposed[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) transposed[i] = transpose_among_four(x[i], x[4 + i], x[8 + i], x[12 + i]);
{% for part in "xyzw" %}
  if (rows > {{ loop.index0 }}) *reinterpret_cast<uint4*>(places[{{ loop.index0 }}] + offset) = { {%- for i in range(4) %}transposed[{{ i }}].{{ part }}{{ ", " if not loop.last }}{% endfor %}};
{% endfor %}
}

INLINE void store_output(const Params& p, const Segment& s, Split split, Output& output,
    const float (&factor)[OWN_ROWS]{{ ", const PrefixResult (&prefixes)[OWN_ROWS], const float (&prefix_factor)[OWN_ROWS]" if shape.joins_prefixes }}) {
  const int row = own_row(0), quarter = lane() % 4, first_row = row - quarter;
  if (!__any_sync(ALL_LANES, row < rows_of(s))) return;
  u8* places[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    u8* start = reinterpret_cast<u8*>(out_row(p, s, first_row + i));
    if (s.splits > 1) start = reinterpret_cast<u8*>(partial_of(p, s, split.index).output + first_row + i);
    places[i] = start + 16 * quarter;
  }
  const auto rows_with = [&](int column) { return column < VALUE_SIZE ? rows_of(s) - first_row : 0; };
  output.await();
#pragma unroll 1
  for (int strip = 0; strip < min(OWN_COLUMNS, VALUE_SIZE); strip += STRIP) {
    const int column = first_column() + strip;
    float x[STRIP];
    u32 words[16];
    load_strip(x, output.address + strip);
#pragma unroll
    for (int i = 0; i < STRIP; ++i) x[i] *= factor[0];
{% if shape.joins_prefixes %}
#pragma unroll
    for (int i = 0; i < STRIP; i += 4) {
      const float4 sum = plus_scaled({x[i], x[i + 1], x[i + 2], x[i + 3]}, prefixes[0].at<float4>(column + i), prefix_factor[0]);
      x[i] = sum.x, x[i + 1] = sum.y, x[i + 2] = sum.z, x[i + 3] = sum.w;
    }
{% endif %}
    if (s.splits > 1) {
#pragma unroll
      for (int first = 0; first < STRIP; first += 16) {
#pragma unroll
        for (int i = 0; i < 16; ++i) words[i] = __float_as_uint(x[first + i]);
        store_transposed(words, places, 4 * (column + first), rows_with(column + first + 4 * quarter));
      }
{% if tiling.stores_vectors %}
    } else if (p.out_aligned) {
#pragma unroll
      for (int i = 0; i < 16; ++i) words[i] = pack2<Out>(x[2 * i], x[2 * i + 1]);
      store_transposed(words, places, 2 * column, rows_with(column + 8 * quarter));
{% endif %}
    } else if (row < rows_of(s)) {
#pragma unroll
      for (int i = 0; i < STRIP; i += 4)
        if (column + i < VALUE_SIZE) store_four(p, out_row(p, s, row) + column + i, {x[i], x[i + 1], x[i + 2], x[i + 3]});
    }
  }
  await_tensor_loads();
}
