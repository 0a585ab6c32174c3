{# Takes a warp's columns of the state through one chunk. #}
INLINE int own_column() { return 16 * warp() % COLUMNS; }

// One factor for each of a thread's tokens.
struct Factors {
  float4 quads[CHUNK / 16];

  Factors() = default;
  INLINE Factors(const Stage& stage, Factor which) {
#pragma unroll
    for (int i = 0; i < CHUNK / 16; ++i) quads[i] = load_shared((const float4*)stage.factors[which] + 4 * i + lane() % 4);
  }
  // Calls visit(row, i, factor) for the arguments of ByToken::at.
  template <class Visit> INLINE void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < CHUNK / 4; ++i) {
      const float4 quad = quads[i / 4];
      const float factor = i % 4 == 0 ? quad.x : i % 4 == 1 ? quad.y : i % 4 == 2 ? quad.z : quad.w;
      visit(0, i, factor), visit(1, i, factor);
    }
  }
};

INLINE void decay(State& state, const Stage& stage) {
  state.for_each([&](float& x, int, int key) { x *= stage.total(key); });
  pin(state);
}

// Waits for the next stage, and gives this one back once the state's last product has read it.
INLINE void end_step(State& state) {
  barrier<LOADED, THREADS>();
  await_product<0>(state);
  arrive_at_barrier<FINISHED, THREADS>();
}

// Only the output needs the products with the queries and with `to_output`. They fill the time in which the warp turns
// one result of the state's chain into the next operand.
template <bool HAS_OUTPUT> INLINE void advance(State& state, Units& units, Stage& stage{{ ", float skip = 0" if skips }}) {
  const auto own_values = stage.values[warp() / (COLUMNS / 16)].view(0, own_column());
  ByToken y, updates;
  const auto before = units.operand(state);
{% if delta %}
  ByToken recalled;
  start_abt<Update::SET>(recalled, before, stage.{{ "recalling_keys" if by_channel else "keys" }}.view());
  const Factors recall(stage, RECALL);
{% endif %}
  if constexpr (HAS_OUTPUT) start_abt<Update::SET>(y, before, stage.queries.view());
  ByToken values = to_accumulator(load_left_transposed<1, CHUNK>(own_values));
{% if delta %}
  await_product<HAS_OUTPUT>(recalled);
  recall.for_each([&](int row, int i, float factor) { values.at(row, i) -= factor * units.real_recall(recalled.at(row, i), row); });
  units.fit_values(values);
  const auto rest = to_left<T>(values);
  const Factors read = HAS_OUTPUT ? Factors(stage, READ) : Factors();
  start_abt<Update::SET>(updates, rest, stage.to_state.view());
{% else %}
  const Factors read = HAS_OUTPUT ? Factors(stage, READ) : Factors();
  units.fit_values(values);
  const auto rest = to_left<T>(values);
{% if by_channel %}
  updates = values;
{% else %}
  Factors(stage, CARRY).for_each([&](int row, int i, float carry) { updates.at(row, i) = carry * values.at(row, i); });
{% endif %}
{% endif %}
  if constexpr (HAS_OUTPUT) {
    await_product<{{ 1 if delta else 0 }}>(y);
    read.for_each([&](int row, int i, float factor) { y.at(row, i) *= units.read_factor(factor, row); });
    start_abt<Update::ADD>(y, rest, stage.to_output.view());
  }
  decay(state, stage);
{% if delta %}
  await_product<HAS_OUTPUT>(updates);
{% endif %}
{% if chunking.factors > 4 %}
  Factors(stage, CARRY).for_each([&](int row, int i, float carry) { updates.at(row, i) *= carry; });
{% endif %}
  units.fit_updates(updates, state);
  start_ab<Update::ADD>(state, to_left<T>(updates), stage.keys.view());
  if constexpr (HAS_OUTPUT) {
    await_product<1>(y);
    ByToken output = y;
{% if dtype == "float16" %}
    Factors(stage, SIZE).for_each([&](int row, int i, float size) { output.at(row, i) *= size; });
{% endif %}
#pragma unroll
    for (int i = 0; i < CHUNK / 2; ++i)
      output.at(i % 2, i / 2) = units.real_output(output.at(i % 2, i / 2){{ " + skip * values.at(i % 2, i / 2)" if skips }}, i % 2);
    store_left_transposed(own_values, to_left<T>(output));
  }
  end_step(state);
}
