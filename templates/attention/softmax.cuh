{# The online softmax of one warp's rows and tokens. #}
constexpr float LOWEST = -3.4e38f;  // finite, so that a row that has seen nothing subtracts no infinity
{% if shape.cache.operand == "float16" %}
// float16 rounds a weight below 2^-25 to 0. So a peak is set HEADROOM below its logit, in base 2, and the weights use the
// top of the type's range. A million keys can then lose no more than 2^-14 of the largest weight.
// A peak follows only the logits that pass it by PEAK_SLACK, so few tiles move it. Weights stay below float16's 65504.
constexpr float HEADROOM = 9, PEAK_SLACK = 15.9f;
INLINE float peak_for(float logit) { return __fadd_ru(logit, -HEADROOM); }  // rounded up, lest a huge logit's weight overflow
{% else %}
// In base 2. A peak follows only the logits that pass it by this much, so few tiles move it. Weights stay below 256.
constexpr float PEAK_SLACK = 8;
INLINE float peak_for(float logit) { return logit; }
{% endif %}
// Beyond this, a peak's rounding would show in an exponent that is scaled and shifted in one exact step.
constexpr float HUGE_PEAK = 65536;

// A variant's scores may be float32's extremes, which must stay finite in base 2.
INLINE float tamed(float x) { return {{ "fabsf(x) > 2e38f && fabsf(x) < INF ? copysignf(2e38f, x) : x" if shape.natural_logits else "x" }}; }

// What a tile's larger peak does to all that was summed before it.
struct Correction {
  bool needed;  // the same in all lanes
  float factor[OWN_ROWS];

  INLINE void apply(Output& output) const {
    if (needed) for_own_rows([&](int row) { rescale(output, row, factor[row]); });
  }
};

struct Softmax {
  float peak[OWN_ROWS];
  float sum[OWN_ROWS];  // of this lane's tokens

  INLINE Softmax() {
    for_own_rows([&](int row) { peak[row] = LOWEST, sum[row] = 0; });
  }

  // Turns scores into weights, in place.
  INLINE Correction exponentiate(const Rows& rows, Scores& scores) {
    Correction correction;
    float scale[OWN_ROWS], largest[OWN_ROWS];
    bool moves = false;
    for_own_rows([&](int row) {
      scale[row] = rows.pending_scale(row), largest[row] = scale[row] * tamed(lane_max(scores, row));
      moves |= largest[row] - peak[row] > PEAK_SLACK | fabsf(peak[row]) > HUGE_PEAK;
      correction.factor[row] = 1;
    });
    correction.needed = __any_sync(ALL_LANES, moves);
    if (correction.needed) for_own_rows([&](int row) {
      const float seen = row_max(largest[row]), moved = seen - peak[row] > PEAK_SLACK ? peak_for(seen) : peak[row];
      correction.factor[row] = exp2_fast(peak[row] - moved);
      peak[row] = moved, sum[row] *= correction.factor[row];
      if (fabsf(moved) <= HUGE_PEAK) return;
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) scores.at(row, i) = __fmul_rn(tamed(scores.at(row, i)), scale[row]);
      scale[row] = 1;
    });
    for_own_rows([&](int row) { lane_exponentials(scores, row, scale[row], peak[row], sum[row]); });
    return correction;
  }
};
