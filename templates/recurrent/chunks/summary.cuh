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
  const auto store_square = [&](Piece matrix, int distance, auto element) {
    const ColumnValues strength(strengths, distance);
#pragma unroll
    for (int row = 0; row < 2; ++row)
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        u8* to = diagonal + (matrix - 2 * distance + i / 2) * piece_bytes + 8 * 16 * row;
        if (own_token(row) < chunk.count) *(u32*)to = pack2<T>(element(row, i) * strength.at[i], element(row, i + 1) * strength.at[i + 1]);
      }
  };
  float size[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float factors[4];
{% if delta %}
    factors[RECALL] = rows.key_factor[row] * decays.since_start[row];
{% else %}
    factors[CARRY] = strengths[own_token(row)] * decays.until_end[row];
{% endif %}
    factors[SIZE] = p.scale * rows.query_factor[row] * rows.unit[row];
    size[row] = HAS_SIZES ? 1.f : factors[SIZE];
    factors[READ] = size[row] * inverse_of_unit(rows.unit[row]) * decays.since_start[row];
    factors[TOTAL] = decays.total;
    if (lane() % 4 == 0 && own_token(row) < chunk.count) store_floats(factors, (float*)(summary + chunk.offset(FACTORS, own_token(row))), true);
  }
{% if delta %}
  const float carry[2] = {rows.key_factor[0] * decays.until_end[0], rows.key_factor[1] * decays.until_end[1]};
  solve(decayed, strengths, head, [&](int distance, Accumulator<2, 16>& solved) {
    store_square(TO_OUTPUT, distance, [&](int row, int i) { return solved.at(row, i) * size[row]; });
    store_square(TO_STATE, distance, [&](int row, int i) { return solved.at(2 + row, i) * carry[row]; });
  });
{% else %}
  for_own_squares([&](int distance) {
    SquareScores scores = decayed(distance);
    store_square(TO_OUTPUT, distance, [&](int row, int i) { return scores.of_queries.at(row, i) * size[row]; });
  });
{% endif %}
}
