{# Writes and reads what a segment leaves for the later ones. Needs scan/work.cuh and scan/units.cuh. #}
INLINE int first_own_column(const Work& work) { return work.first_column + 16 * warp(); }
INLINE float4* own_sum(const Params& p, const Work& work, int segment) {
  return &work.handover(p, segment).sum[first_own_column(work) / 16][0][lane()];
}

INLINE void store_sum(const Params& p, const Work& work, const State& state, const Units& units) {
  float4* to = own_sum(p, work, work.segment);
#pragma unroll
  for (int n = 0; n < KEYS / 8; ++n) {
    const auto& x = state.x[0][n];
    store_floats({units.real_state(x[0], 0), units.real_state(x[1], 0), units.real_state(x[2], 1), units.real_state(x[3], 1)}, (float*)(to + 32 * n), true);
  }
}

INLINE State load_sum(const Params& p, const Work& work, int segment) {
  const float4* from = own_sum(p, work, segment);
  State sum;
#pragma unroll
  for (int n = 0; n < KEYS / 8; ++n) load_floats(sum.x[0][n], (const float*)(from + 32 * n), true);
  return sum;
}

{% if delta %}
// Calls take(term, pair) with pairs in bfloat16 that add up to these two numbers.
template <class Take> INLINE void for_terms(float first, float second, Take take) {
#pragma unroll
  for (int term = 0; term < TERMS; ++term) {
    const u32 pair = pack2<bf16>(first, second);
    take(term, pair);
    first -= unpack2<bf16>(pair).x, second -= unpack2<bf16>(pair).y;
  }
}

// The first pass calls these three for an inner segment: before it, for each chunk, and after it.
struct Transition {
  INLINE Transition(const Work& work, State& state) {
    const int diagonal = work.job == Job::TRANSITION ? first_own_column(work) : KEYS;
    state.for_each([&](float& x, int column, int key) { x = diagonal + column == key; });
  }
  INLINE void advance(const Stage&) {}
  INLINE void store(const Params& p, const Work& work, State& state, const Units& units) const {
    if (work.job != Job::TRANSITION || first_own_column(work) >= KEYS) return;
    Handover& handover = work.handover(p, work.segment);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int column = first_own_column(work) + State::row_of(row);
      float diagonal = 0;
#pragma unroll
      for (int i = 0; i < State::THREAD_COLUMNS; i += 2) {
        float pair[2];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          pair[j] = units.real_state(state.at(row, i + j), row);
          if (State::column_of(i + j) == column) diagonal = pair[j], pair[j] = 0;
        }
        for_terms(pair[0], pair[1], [&](int term, u32 bits) { (u32&)handover.off_diagonal[term][column][State::column_of(i)] = bits; });
      }
      if (column % 8 / 2 == lane() % 4) handover.diagonal[column] = diagonal;
    }
  }
};
{% else %}
// The first pass calls these three for an inner segment: before it, for each chunk, and after it.
struct Transition {
  static constexpr int OWN_KEYS = (KEYS + 31) / 32;
  float decays[OWN_KEYS];

  template <class Visit> static INLINE void for_own_keys(Visit visit) {
#pragma unroll
    for (int i = 0; i < OWN_KEYS; ++i)
      if (32 * i + lane() < KEYS) visit(i, 32 * i + lane());
  }
  INLINE Transition(const Work&, State&) {
    for (float& decay : decays) decay = 1;
  }
  INLINE void advance(const Stage& stage) {
    for_own_keys([&](int i, int key) { decays[i] *= stage.total(key); });
  }
  INLINE void store(const Params& p, const Work& work, State&, const Units&) const {
    if (!first_own_column(work)) for_own_keys([&](int i, int key) { work.handover(p, work.segment).diagonal[key] = decays[i]; });
  }
};
{% endif %}

// Takes the state across an inner segment.
INLINE void link(const Params& p, const Work& work, int segment, State& state) {
{% if chunking.transition_blocks %}
  LeftOperand<bf16, 1, CHUNK> before[SLICES][TERMS] = {};
#pragma unroll
  for (int i = 0; i < KEYS / 4; ++i) {
    const int step = i / 4, row = i % 2, first = i / 2 * 2;
    for_terms(state.at(row, first), state.at(row, first + 1), [&](int term, u32 bits) { before[step / (CHUNK / 16)][term].x[step % (CHUNK / 16)][0][i % 4] = bits; });
  }
{% endif %}
  const Handover& handover = work.handover(p, segment);
  State sum = load_sum(p, work, segment);
#pragma unroll
  for (int i = 0; i < State::THREAD_COLUMNS; i += 2) {
    const float2 diagonal = (const float2&)handover.diagonal[State::column_of(i)];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      state.at(row, i) = fmaf(state.at(row, i), diagonal.x, sum.at(row, i));
      state.at(row, i + 1) = fmaf(state.at(row, i + 1), diagonal.y, sum.at(row, i + 1));
    }
  }
{% if chunking.transition_blocks %}
#pragma unroll
  for (int slice = 0; slice < SLICES; ++slice) {
    Stage& stage = stage_of((segment - 1) * SLICES + slice);
    const auto term = [&](int i) { return TileView<bf16, ChunkTile<T, KEYS>::Layout>{shared_address(&tile_of_term(stage, i))}; };
    // The product of the two second terms is too small to matter.
#pragma unroll
    for (int i = 0; i < 2 * TERMS - 1; ++i) start_ab<Update::ADD>(state, before[slice][i % 2], term(i / 2));
    end_step(state);
  }
{% endif %}
}
