{# A record's latent is multiplied as plain e4m3. A column warp has one group of it, and so one scale for each token, which
   it applies to the scores and to the weights. #}
{% include "attention/formats/one_byte/fragments.cuh" %}

static_assert(WARP_COLUMNS == GROUP_SIZE, "a column warp has one group");

INLINE void apply_scales(Scores& scores, const u8* keys, float factor = 1) {
  const auto scales = reinterpret_cast<const float (*)[GROUPS]>(keys + KeyTile::BYTES) + own_token(0);
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) {
    const float scale = scales[token_step(i)][column_warp()];
    for_own_rows([&](int row) { scores.at(row, i) = scores.at(row, i) * factor * scale; });
  }
}

// A scale may be anything, but a scaled weight must fit float16. So each row of a warp's output is summed in a unit that
// follows its largest scaled weight, as lazily as the softmax follows the largest logit.
struct OutputUnits {
  static constexpr float LARGEST_WEIGHT = 60000, NEW_WEIGHT = 512;  // Both are in that unit.
  float unit[OWN_ROWS], per_unit[OWN_ROWS];

  INLINE OutputUnits() {
    for_own_rows([&](int row) { unit[row] = SMALLEST_NORMAL_FLOAT, per_unit[row] = 1 / SMALLEST_NORMAL_FLOAT; });
  }

  // Scales the weights in place. The units take the softmax's correction, and the output takes the one that this returns.
  INLINE Correction scale_weights(Scores& weights, const u8* keys, Correction correction) {
    apply_scales(weights, keys);
    float largest[OWN_ROWS] = {};
    bool moves = correction.needed;
    for_own_rows([&](int row) {
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) largest[row] = fmaxf(largest[row], fabsf(weights.at(row, i)));
      moves |= largest[row] > unit[row] * LARGEST_WEIGHT;
    });
    correction.needed = __any_sync(ALL_LANES, moves);
    if (correction.needed) for_own_rows([&](int row) {
      const float seen = row_max(largest[row]), kept = unit[row] * correction.factor[row];
      unit[row] = fmaxf(seen > kept * LARGEST_WEIGHT ? seen * (1 / NEW_WEIGHT) : kept, SMALLEST_NORMAL_FLOAT);
      per_unit[row] = reciprocal_fast(unit[row]);
      correction.factor[row] = unit[row] == kept ? 1 : kept * per_unit[row];
    });
    for_own_rows([&](int row) {
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) weights.at(row, i) *= per_unit[row];
    });
    return correction;
  }

  INLINE void restore(Output& output) const {
    for_own_rows([&](int row) { rescale(output, row, unit[row] * WIDENING_LOSS); });
  }
};
