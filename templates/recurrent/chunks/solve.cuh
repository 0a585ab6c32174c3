// Under the delta rule a token's update depends on the earlier ones: (I + L) u = strength · r, where L is the keys'
// scores below the diagonal, times their rows' strengths. The inverse comes from substitution, by ever larger blocks.
// A series for it would lose every digit on a run of similar keys. The operands are float16, for its three more bits.

// Inverts the diagonal square of I + L, given that of −L. With X the inverse of two blocks, that of both is X − X L X.
INLINE Square invert(Square negated) {
  const auto joining = [&](int size) {
    Square part = negated;
    part.for_each([&](float& x, int row, int column) { x = u32(row ^ column) / size == 1 ? x : 0.f; });
    return part;
  };
  Square inverse = joining(1);
  inverse.for_each([](float& x, int row, int column) { x = row == column ? 1.f : x; });
#pragma unroll
  for (int size = 2; size < 16; size *= 2) {
    Square part = joining(size), correction = {};
    const auto blocks = to_left<f16>(inverse);
    add_abt(correction, transposed(blocks), to_left<f16>(part));
    add_abt(inverse, blocks, to_left<f16>(correction));
  }
  return inverse;
}

// Calls take(distance, solved) with the queries' scores times the inverse in block 0, and the inverse in block 1.
// A row of either depends on no other row, so the warps exchange only L. The block's threads call this together.
template <class Decayed, class Take> INLINE void solve(Decayed decayed, const float (&strengths)[CHUNK], int turn, Take take) {
  // Heads take turns on two tiles, so that one barrier is enough for each.
  __shared__ ChunkTile<f16, CHUNK> tiles[2];
  auto& lower = tiles[turn % 2];
  const float negated_strength[2] = {-strengths[own_token(0)], -strengths[own_token(1)]};
  Square of_queries[SQUARES] = {};
  for_own_squares([&](int distance) {
    SquareScores scores = decayed(distance);
    of_queries[distance] = scores.of_queries;
    for_elements([&](int row, int i) { scores.of_keys.at(row, i) *= negated_strength[row]; });
    Square square = distance ? scores.of_keys : invert(scores.of_keys);
    store_left(lower.view(first_token_at(0), first_token_at(distance)), to_left<f16>(square));
  });
  __syncthreads();
  // These are the squares that have been solved, as operands.
  LeftOperand<f16, 2, 16> known[SQUARES] = {};
  for_own_squares([&](int distance) {
    const int first = first_token_at(distance);
    Accumulator<2, 16> rest, solved = {};
    for_elements([&](int row, int i) {
      rest.at(row, i) = of_queries[distance].at(row, i);
      rest.at(2 + row, i) = !distance && Square::row_of(row) == Square::column_of(i);
    });
#pragma unroll
    for (int nearer = 0; nearer < distance; ++nearer) add_ab(rest, known[nearer], lower.view(first_token_at(nearer), first));
    add_ab(solved, to_left<f16>(rest), lower.view(first, first));
    known[distance] = to_left<f16>(solved);
    take(distance, solved);
  });
}
