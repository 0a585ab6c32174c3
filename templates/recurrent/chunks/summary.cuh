// A head's decays around a thread's two tokens. Decays for each channel are in the queries and the keys instead.
struct Decays {
  float since_start[2] = {1, 1}, until_end[2] = {1, 1}, total = 1;
};

// decayed(distance) gives a square's scores, decayed from their columns' tokens to their rows'.
// The block's threads call this together.
template <class Decayed>
INLINE void write_summary(const Params& p, const Chunk& chunk, int head, Decayed decayed, const Rows& rows, const Decays& decays,
                         const float (&strengths)[CHUNK]) {
  u8* summary = chunk.summary(p, head);
  u8* diagonal = summary + chunk.offset(first_token_at(0) / 8, own_token(0)) + lane() % 4 * 4;
  const int piece_bytes = unhoisted(chunk.offset(1, 0));
  const auto store_square = [&](Piece matrix, int distance, Square square, const float (&row_factors)[2]) {
    const ColumnValues strength(strengths, distance);
    for_elements([&](int row, int i) { square.at(row, i) = square.at(row, i) * row_factors[row] * strength.at[i]; });
#pragma unroll
    for (int row = 0; row < 2; ++row)
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        u8* to = diagonal + (matrix - 2 * distance + i / 2) * piece_bytes + 8 * 16 * row;
        if (own_token(row) < chunk.count) *(u32*)to = pack2<T>(square.at(row, i), square.at(row, i + 1));
      }
  };
{% if dtype == "float16" and (delta or not by_channel) %}
  // A strength may be far from 1, so it gets a unit too. Scores are below 128, but the delta rule's solution may not be.
  float strongest = 0;
  for_own_squares([&](int distance) {
    for (const float strength : ColumnValues(strengths, distance).at) strongest = fmaxf(strongest, strength);
  });
  const float strength_unit = fmaxf(unit_of_row(strongest){{ " / 128" if not delta }}, 0x1p-16f);
{% else %}
  const float strength_unit = 1;
{% endif %}
  float size[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float factors[4];
{% if delta %}
    factors[RECALL] = rows.key_factor[row] * decays.since_start[row];
{% else %}
    factors[CARRY] = strengths[own_token(row)] * decays.until_end[row];
{% endif %}
    factors[SIZE] = p.scale * rows.query_factor[row] * rows.unit[row] * strength_unit;
    size[row] = HAS_SIZES ? inverse_of_unit(strength_unit) : factors[SIZE];
    factors[READ] = size[row] * inverse_of_unit(rows.unit[row]) * decays.since_start[row];
    factors[TOTAL] = decays.total;
    if (lane() % 4 == 0 && own_token(row) < chunk.count) store_floats(factors, (float*)(summary + chunk.offset(FACTORS, own_token(row))), true);
  }
{% if delta %}
  float carry[2] = {rows.key_factor[0] * decays.until_end[0], rows.key_factor[1] * decays.until_end[1]};
{% if chunking.factors > 4 %}
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (lane() % 4 == 0 && own_token(row) < chunk.count) *(float*)(summary + chunk.offset(FACTORS + 1, own_token(row))) = carry[row] * strength_unit;
    carry[row] = inverse_of_unit(strength_unit);
  }
{% endif %}
  solve(decayed, strengths, head, [&](int distance, Accumulator<2, 16>& solved) {
    Square to_output, to_state;
    for_elements([&](int row, int i) { to_output.at(row, i) = solved.at(row, i), to_state.at(row, i) = solved.at(2 + row, i); });
    store_square(TO_OUTPUT, distance, to_output, size), store_square(TO_STATE, distance, to_state, carry);
  });
{% else %}
  for_own_squares([&](int distance) { store_square(TO_OUTPUT, distance, decayed(distance).of_queries, size); });
{% endif %}
}
