{# Carries a state through a prefill's chunks, one after the other. recurrent/summaries.cuh has the equations. #}
{% include "recurrent/summaries.cuh" %}

{% include "ptx/counters.cuh" %}

// A team of warps takes COLUMNS of one head. Each warp holds 16 of them, transposed, as accumulators. Those are the left
// operand of every product, so the warps exchange nothing. The block's last warps load the chunks into a ring of stages,
// and store the output.
constexpr int STAGES = {{ chunking.stages }}, TEAMS = {{ chunking.teams }}, MULTIPLIERS = TEAMS * 2 * COLUMNS, LOADERS = THREADS - MULTIPLIERS;

struct Stage {
  alignas(1024) ChunkTile<T, KEYS> queries;
  alignas(1024) ChunkTile<T, KEYS> keys;
{% if delta and by_channel %}
  alignas(1024) ChunkTile<T, KEYS> recalling_keys;
{% endif %}
  alignas(1024) ChunkTile<T, CHUNK> to_output;
{% if delta %}
  alignas(1024) ChunkTile<T, CHUNK> to_state;
{% endif %}
  alignas(1024) ChunkTile<T, COLUMNS> values[TEAMS];  // The output replaces them.
  alignas(1024) float factors[FACTOR_COUNT][CHUNK];
{% if by_channel %}
  float totals[KEYS];
{% endif %}

  INLINE float total([[maybe_unused]] int key) const { return {{ "totals[key]" if by_channel else "factors[TOTAL][0]" }}; }
};
static_assert(sizeof(Stage) == {{ chunking.stage_bytes }}, "the host reserves another size");

INLINE Stage& stage_of(u32 chunk) {
  extern __shared__ Stage stages[];
  return stages[chunk % STAGES];
}

// A thread finds the factors of its four tokens in each 16 side by side.
INLINE u32 place_of_token(u32 token) { return token / 16 * 16 + token % 8 / 2 * 4 + token / 8 % 2 * 2 + token % 2; }

// The first two take turns. The loaders arrive at the first and wait at the second, and the teams do the opposite.
enum Barrier { LOADED = 1, FINISHED = 2, HANDED_OVER = 3 };

{% for part in [chunking.family, "work", "schedule", "loader", "units", "step", "handovers", "multiplier"] %}
{% include "recurrent/scan/%s.cuh" % part %}

{% endfor %}
extern "C" __global__ void __launch_bounds__({{ threads }}, 1) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  const Schedule schedule(p);
  if (__shfl_sync(ALL_LANES, thread(), 0) < MULTIPLIERS) {
{% if chunking.teams > 1 %}
    claim_registers<216>();
{% endif %}
    schedule.for_own_work(p, [&](const Work& work) {
      if (work.is_second_pass()) {
        if (thread() == 0) await_first_pass(p, work);
        barrier<HANDED_OVER, THREADS>();
      }
      multiply_chunks(p, work);
      if (work.is_first_pass()) end_first_pass(p, work);
    });
  } else {
{% if chunking.teams > 1 %}
    shed_registers<72>();
{% endif %}
    schedule.for_own_work(p, [&](const Work& work) {
      if (work.is_second_pass()) barrier<HANDED_OVER, THREADS>();
      load_chunks(p, work);
    });
  }
}
