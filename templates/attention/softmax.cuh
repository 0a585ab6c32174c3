{# Computes the online softmax of one warp's rows and tokens. #}
constexpr float LOWEST = -3.4e38f;  // It is finite, so that a row that has seen nothing subtracts no infinity.
{% if shape.cache.operand == "float16" %}
// float16 rounds a weight below 2^-25 to 0. So the running maximum is set HEADROOM below its logit, in log2, and the weights
// use the top of the type's range. A million keys can then lose no more than 2^-14 of the largest weight. The maximum is
// updated only when a logit exceeds it by RESCALE_THRESHOLD (lazy rescaling). Weights stay below float16's 65504.
constexpr float HEADROOM = 9, RESCALE_THRESHOLD = 15.9f;
INLINE float running_max_for(float logit) { return __fadd_ru(logit, -HEADROOM); }  // Rounding up keeps a huge logit's weight finite.
{% else %}
// The running maximum is updated only when a logit exceeds it by this much in log2 (lazy rescaling). Weights stay below 256.
constexpr float RESCALE_THRESHOLD = 8;
INLINE float running_max_for(float logit) { return logit; }
{% endif %}
// Beyond this, the maximum's rounding would show in an exponent that is scaled and shifted in one exact step.
constexpr float HUGE_MAX = 65536;

// A variant's scores may be float32's extremes, which must stay finite in base 2.
INLINE float clamped(float x) { return {{ "fabsf(x) > 2e38f && fabsf(x) < INF ? copysignf(2e38f, x) : x" if shape.natural_logits else "x" }}; }

// A correction rescales all that was summed before a tile raised the running maximum.
struct Correction {
  bool needed;  // It is the same in all lanes.
  float factor[OWN_ROWS];

  INLINE void apply(Output& output) const {
    if (needed) for_own_rows([&](int row) { rescale(output, row, factor[row]); });
  }
};

struct Softmax {
  float running_max[OWN_ROWS];
  float sum[OWN_ROWS];  // It covers this lane's tokens.

  INLINE Softmax() {
    for_own_rows([&](int row) { running_max[row] = LOWEST, sum[row] = 0; });
  }

  // Turns scores into weights, in place.
  INLINE Correction exponentiate(const Rows& rows, Scores& scores) {
    Correction correction;
    float scale[OWN_ROWS], largest[OWN_ROWS];
    bool moves = false;
    for_own_rows([&](int row) {
      scale[row] = rows.pending_scale(row), largest[row] = scale[row] * clamped(lane_max(scores, row));
      moves |= largest[row] - running_max[row] > RESCALE_THRESHOLD | fabsf(running_max[row]) > HUGE_MAX;
      correction.factor[row] = 1;
    });
    correction.needed = __any_sync(ALL_LANES, moves);
    if (correction.needed) for_own_rows([&](int row) {
      const float seen = row_max(largest[row]), moved = seen - running_max[row] > RESCALE_THRESHOLD ? running_max_for(seen) : running_max[row];
      correction.factor[row] = exp2_fast(running_max[row] - moved);
      running_max[row] = moved, sum[row] *= correction.factor[row];
      if (fabsf(moved) <= HUGE_MAX) return;
#pragma unroll
      for (int i = 0; i < OWN_TOKENS; ++i) scores.at(row, i) = __fmul_rn(clamped(scores.at(row, i)), scale[row]);
      scale[row] = 1;
    });
    for_own_rows([&](int row) { lane_exponentials(scores, row, scale[row], running_max[row], sum[row]); });
    return correction;
  }
};
