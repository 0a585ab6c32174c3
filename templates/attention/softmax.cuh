{# The online softmax of one warp's rows and tokens. Four lanes share a row. #}
constexpr float LOWEST = -3.4e38f;  // finite, so that a row that has seen nothing subtracts no infinity

// The weights of a tile, as the first operand of the product with the values.
struct Weights {
  u32 x[WARP_TOKENS / 16][ROW_BLOCKS][4];
  float correction[OWN_ROWS];  // of what was summed before it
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

  INLINE Weights weigh(Scores& logits) {
    Weights weights = {};
    for_own_rows([&](int row) {
      const float largest = row_max(logits, row, peak[row]);
      weights.correction[row] = exp2_fast(peak[row] - largest);
      peak[row] = largest;
      sum[row] *= weights.correction[row];
#pragma unroll
      for (int n = 0; n < OWN_TOKENS / 2; ++n) {
        const float first = exp2_fast(logits.at(row, 2 * n) - largest), second = exp2_fast(logits.at(row, 2 * n + 1) - largest);
        sum[row] += first + second;
        weights.x[n / 2][row / 2][n % 2 * 2 + row % 2] = pack2<Operand>(first, second);
      }
    });
    return weights;
  }
};

INLINE void correct(Output& output, const Weights& weights) {
  bool moved = false;
  for_own_rows([&](int row) { moved |= weights.correction[row] != 1.f; });
  if (!__any_sync(ALL_LANES, moved)) return;  // as with most tiles of a long sequence
  for_own_rows([&](int row) {
#pragma unroll
    for (int i = 0; i < OWN_COLUMNS; ++i) output.at(row, i) *= weights.correction[row];
  });
}
