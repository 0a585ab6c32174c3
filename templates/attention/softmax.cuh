{# The online softmax of one warp's rows and tokens. Four lanes share a row. #}
constexpr float LOWEST = -3.4e38f;  // finite, so that a row that has seen nothing subtracts no infinity

// What a tile's larger peak does to all that was summed before it.
struct Correction {
  float factor[OWN_ROWS];

  INLINE void apply(Output& output) const {
    bool moved = false;
    for_own_rows([&](int row) { moved |= factor[row] != 1.f; });
    if (!__any_sync(ALL_LANES, moved)) return;  // as with most tiles of a long sequence
    for_own_rows([&](int row) {
#pragma unroll
      for (int i = 0; i < OWN_COLUMNS; ++i) output.at(row, i) *= factor[row];
    });
  }
};

INLINE float row_max(Scores& logits, int row, float largest) {
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) largest = fmaxf(largest, logits.at(row, i));
  largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
  return fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
}

struct Softmax {
  float peak[OWN_ROWS];
  float sum[OWN_ROWS];  // of this lane's tokens

  INLINE Softmax() {
    for_own_rows([&](int row) { peak[row] = LOWEST, sum[row] = 0; });
  }

  // Turns logits into weights, in place.
  INLINE Correction exponentiate(Scores& scores) {
    Correction correction;
    for_own_rows([&](int row) {
      const float largest = row_max(scores, row, peak[row]);
      correction.factor[row] = exp2_fast(peak[row] - largest);
      peak[row] = largest;
      sum[row] *= correction.factor[row];
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) sum[row] += scores.at(row, i) = exp2_fast(scores.at(row, i) - largest);
    });
    return correction;
  }
};

// The weights of a tile, as the first operand of the product with the values.
struct Weights {
  u32 x[WARP_TOKENS / 16][ROW_BLOCKS][4];
};

INLINE Weights pack_weights(Scores& scores) {
  Weights weights = {};
  for_own_rows([&](int row) {
#pragma unroll
    for (int n = 0; n < OWN_TOKENS / 2; ++n)
      weights.x[n / 2][row / 2][n % 2 * 2 + row % 2] = pack2<Operand>(scores.at(row, 2 * n), scores.at(row, 2 * n + 1));
  });
  return weights;
}
