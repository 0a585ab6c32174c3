INLINE int team() { return TEAMS > 1 ? __shfl_sync(ALL_LANES, thread() / (2 * COLUMNS), 0) : 0; }
INLINE int own_column() { return 16 * warp() % COLUMNS; }

// One factor for each of a thread's tokens.
struct Factors {
  float4 quads[CHUNK / 16];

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
{% if by_channel %}
  state.for_each([&](float& x, int, int key) { x *= stage.totals[key]; });
{% else %}
  state.for_each([total = stage.factors[TOTAL][0]](float& x, int, int) { x *= total; });
{% endif %}
  pin(state);
}

// Only the output needs the products with the queries and with `to_output`. They fill the time in which the warp turns
// one result of the state's chain into the next operand.
INLINE void advance(State& state, Units& units, Stage& stage{{ ", float skip" if skips }}) {
  const auto own_values = stage.values[warp() / (COLUMNS / 16)].view(0, own_column());
  ByToken values = to_accumulator(load_left_transposed<1, CHUNK>(own_values)), y, updates;
  const auto before = units.operand(state);
{% if delta %}
  ByToken recalled;
  start_abt<Update::SET>(recalled, before, stage.{{ "recalling_keys" if by_channel else "keys" }}.view());
  const Factors recall(stage, RECALL);
{% endif %}
  start_abt<Update::SET>(y, before, stage.queries.view());
{% if delta %}
  await_product<1>(recalled);
  recall.for_each([&](int row, int i, float factor) { values.at(row, i) -= factor * units.real_recall(recalled.at(row, i), row); });
  units.fit_values(values);
  const auto rest = to_left<T>(values);
  const Factors read(stage, READ);
  start_abt<Update::SET>(updates, rest, stage.to_state.view());
  await_product<1>(y);
{% else %}
  const Factors read(stage, READ);
  units.fit_values(values);
  const auto rest = to_left<T>(values);
{% if by_channel %}
  updates = values;
{% else %}
  Factors(stage, CARRY).for_each([&](int row, int i, float carry) { updates.at(row, i) = carry * values.at(row, i); });
{% endif %}
  await_product<0>(y);
{% endif %}
  read.for_each([&](int row, int i, float factor) { y.at(row, i) *= units.read_factor(factor, row); });
  start_abt<Update::ADD>(y, rest, stage.to_output.view());
  decay(state, stage);
{% if delta %}
  await_product<1>(updates);
{% endif %}
{% if chunking.factors > 4 %}
  Factors(stage, CARRY).for_each([&](int row, int i, float carry) { updates.at(row, i) *= carry; });
{% endif %}
  units.fit_updates(updates, state);
  start_ab<Update::ADD>(state, to_left<T>(updates), stage.keys.view());
  await_product<1>(y);
  ByToken output = y;
{% if dtype == "float16" %}
  Factors(stage, SIZE).for_each([&](int row, int i, float size) { output.at(row, i) *= size; });
{% endif %}
#pragma unroll
  for (int i = 0; i < CHUNK / 2; ++i)
    output.at(i % 2, i / 2) = units.real_output(output.at(i % 2, i / 2){{ " + skip * values.at(i % 2, i / 2)" if skips }}, i % 2);
  store_left_transposed(own_values, to_left<T>(output));
  barrier<LOADED, THREADS>();
  await_product<0>(state);
  arrive_at_barrier<FINISHED, THREADS>();
}

template <Direction DIRECTION, class Stored>
INLINE void move_state(Stored* memory, const Params& p, const Work& work, State& state, const Units& units) {
  const auto move = [&](Stored* cell, int row, int i) {
    if (DIRECTION == Direction::LOAD) state.at(row, i) = to_float(*cell);
    else store_float(cell, units.real_state(state.at(row, i), row));
  };
  memory += work.head * p.state_strides[1] + State::column_of(0) * p.state_strides[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    Stored* cells = memory + (work.first_column + 16 * warp() + State::row_of(row)) * p.state_strides[3];
#pragma unroll
    for (int i = 0; i < State::THREAD_COLUMNS; i += 2, cells += 8 * p.state_strides[2])
      move(cells, row, i), move(cells + p.state_strides[2], row, i + 1);
  }
}

INLINE void multiply_chunks(const Params& p, const Work& work) {
  if (team() >= work.teams) {
#pragma unroll 1
    for (int number = -1; number < work.chunks(); ++number) {
      barrier<LOADED, THREADS>();
      if (number >= 0) arrive_at_barrier<FINISHED, THREADS>();
    }
    return;
  }
  State state = {};
  Units units;
  if (!work.sequence.is_new) WITH_STATE(p, slot_at(p, work.sequence.index, 0), move_state<Direction::LOAD>, p, work, state, units);
{% if skips %}
  const float skip = load_skip(p, work.head).value();
{% endif %}
  // With a path around the loop, ptxas would keep two copies of the state.
  int number = 0;
  pin(state);
  barrier<LOADED, THREADS>();
#pragma unroll 1
  do advance(state, units, stage_of(number){{ ", skip" if skips }});
  while (++number < work.chunks());
  WITH_STATE(p, slot_at(p, work.sequence.index, 0), move_state<Direction::STORE>, p, work, state, units);
}
