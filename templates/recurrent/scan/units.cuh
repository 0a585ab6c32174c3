using State = Accumulator<1, KEYS>;
using ByToken = Accumulator<1, CHUNK>;

{% if dtype == "float16" %}
// A state can exceed float16's range. So each value column counts in a power of two, which each chunk chooses anew.
struct Units {
  float of_rows[2] = {1, 1};

  INLINE void adapt(State& state, ByToken& values) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = 0;
#pragma unroll
      for (int i = 0; i < State::THREAD_COLUMNS; ++i) largest = fmaxf(largest, fabsf(state.at(row, i)));
      largest *= of_rows[row];
#pragma unroll
      for (int i = 0; i < ByToken::THREAD_COLUMNS; ++i) largest = fmaxf(largest, fabsf(values.at(row, i)));
      const float unit = unit_of_row(largest), inverse = inverse_of_unit(unit), change = of_rows[row] * inverse;
      of_rows[row] = unit;
#pragma unroll
      for (int i = 0; i < State::THREAD_COLUMNS; ++i) state.at(row, i) *= change;
#pragma unroll
      for (int i = 0; i < ByToken::THREAD_COLUMNS; ++i) values.at(row, i) *= inverse;
    }
  }
  INLINE float real(float x, int row) const { return x * of_rows[row]; }
};
{% else %}
// bfloat16 has float32's range, so any state is an operand as it is.
struct Units {
  INLINE void adapt(State&, ByToken&) {}
  INLINE float real(float x, int) const { return x; }
};
{% endif %}
