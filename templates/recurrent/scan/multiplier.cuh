{# What the teams do with a block's work. #}
INLINE int team() { return TEAMS > 1 ? __shfl_sync(ALL_LANES, thread() / (2 * COLUMNS), 0) : 0; }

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

INLINE void sum_segment(const Params& p, const Work& work) {
  State state = {};
  Units units;
  Transition transition(work, state);
  int step = 0;
  pin(state);
  barrier<LOADED, THREADS>();
#pragma unroll 1
  do transition.advance(stage_of(step)), advance<false>(state, units, stage_of(step));
  while (++step < work.chunks);
  transition.store(p, work, state, units);
  if (work.job == Job::SUM) store_sum(p, work, state, units);
}

INLINE void scan_segment(const Params& p, const Work& work) {
  State state = {};
  Units units;
  if (work.segment) state = load_sum(p, work, 0);
  else if (!work.sequence.is_new) WITH_STATE(p, slot_at(p, work.sequence.index, 0), move_state<Direction::LOAD>, p, work, state, units);
{% if skips %}
  const float skip = load_skip(p, work.head).value();
{% endif %}
  const bool stores_state = work.segment == work.cuts && !outgrows_chunks(p, work.sequence, work.head);
  barrier<LOADED, THREADS>();
#pragma unroll 1
  for (int segment = 1; segment < work.segment; ++segment) link(p, work, segment, state);
  // With a path around the loop, ptxas would keep two copies of the state.
  int step = work.slices;
  pin(state);
#pragma unroll 1
  do advance<true>(state, units, stage_of(step){{ ", skip" if skips }});
  while (++step < work.steps());
  if (stores_state) WITH_STATE(p, slot_at(p, work.sequence.index, 0), move_state<Direction::STORE>, p, work, state, units);
  if (work.is_first_pass()) store_sum(p, work, state, units);
}

INLINE void multiply_chunks(const Params& p, const Work& work) {
  if (team() < work.teams) return work.job == Job::OUTPUT ? scan_segment(p, work) : sum_segment(p, work);
#pragma unroll 1
  for (int step = -1; step < work.steps(); ++step) {
    barrier<LOADED, THREADS>();
    if (step >= 0) arrive_at_barrier<FINISHED, THREADS>();
  }
}
