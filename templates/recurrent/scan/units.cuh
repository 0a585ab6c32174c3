using State = Accumulator<1, KEYS>;
using ByToken = Accumulator<1, CHUNK>;

{% if dtype == "float16" %}
// A state can exceed float16's range, and one decay of 0 later the small values beside it are all that matters. So in
// each value column, each of a chunk's three operands counts in a power of two of its own. The state counts in that of
// its latest updates, and the output in that of the values.
struct Units {
  float of_state[2] = {1, 1}, of_before[2], of_values[2];

  // The state before the chunk.
  INLINE auto operand(State& state) {
    State before = state;
#pragma unroll
    for (int row = 0; row < 2; ++row) of_before[row] = fit(before, row, of_state[row], 0);
    return to_left<T>(before);
  }
  INLINE void fit_values(ByToken& values) {
#pragma unroll
    for (int row = 0; row < 2; ++row) of_values[row] = fit(values, row, 1, least_unit(row));
  }
  INLINE void fit_updates(ByToken& updates, State& state) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float unit = fit(updates, row, of_values[row], least_unit(row));
      convert(state, row, of_state[row], unit);
      of_state[row] = unit;
    }
    pin(state);
  }

  INLINE float real_recall(float x, int row) const { return x * of_before[row]; }
  INLINE float read_factor(float x, int row) const { return x * (of_before[row] * inverse_of_unit(of_values[row])); }
  INLINE float real_output(float x, int row) const { return x * of_values[row]; }
  INLINE float real_state(float x, int row) const { return x * of_state[row]; }

  // In a smaller unit, the state or its part of the output could overflow float32.
  INLINE float least_unit(int row) const { return of_before[row] * 0x1p-24f; }

  // Brings a row's largest number to just below 2^15, and returns its new unit.
  template <class Tile> static INLINE float fit(Tile& tile, int row, float old_unit, float least) {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < Tile::THREAD_COLUMNS; ++i) largest = fmaxf(largest, fabsf(tile.at(row, i)));
    const float unit = fmaxf(unit_of_row(largest * old_unit) * 0x1p-14f, least);
    convert(tile, row, old_unit, unit);
    return unit;
  }
  template <class Tile> static INLINE void convert(Tile& tile, int row, float old_unit, float unit) {
    const float change = old_unit * inverse_of_unit(unit);
#pragma unroll
    for (int i = 0; i < Tile::THREAD_COLUMNS; ++i) tile.at(row, i) *= change;
  }
};
{% else %}
// bfloat16 has float32's range, so any state is an operand as it is.
struct Units {
  INLINE auto operand(State& state) { return to_left<T>(state); }
  INLINE void fit_values(ByToken&) {}
  INLINE void fit_updates(ByToken&, State&) {}
{% for name in "real_recall", "read_factor", "real_output", "real_state" %}
  INLINE float {{ name }}(float x, int) const { return x; }
{% endfor %}
};
{% endif %}
