// A frequency is a 64-bit fraction of a turn, so the product wraps around to the exact angle at any position.
// Returns the cosine and the sine, times `factor`.
INLINE float2 rotation(u64 turns_per_token, i64 position, float factor) {
  const int phase = (turns_per_token * position) >> 32;
  const float angle = phase * (3.14159265358979324f / 2147483648.f);  // The angle is within ±π, where the fast forms err by 5e-7.
  return make_float2(__cosf(angle) * factor, __sinf(angle) * factor);
}

// The operations are spelt out, so that no kernel fuses the products differently from another.
INLINE float2 rotate(float first, float second, float2 by) {
  return make_float2(fmaf(first, by.x, -__fmul_rn(second, by.y)), fmaf(second, by.x, __fmul_rn(first, by.y)));
}
{% if mrope %}

// Two bits for each pair say which position axis turns it. The lowest are this pair's, and the rest of its 16 follow.
INLINE u32 axes_from(const u32* pair_axes, u32 pair) { return pair_axes[pair / 16] >> pair % 16 * 2; }
{% endif %}
