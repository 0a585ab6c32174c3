{# Carries a state through a prefill's chunks, one after the other. recurrent/summaries.cuh has the equations. #}
{% include "recurrent/summaries.cuh" %}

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
};
static_assert(sizeof(Stage) == {{ chunking.stage_bytes }}, "the host reserves another size");

struct Work {
  Sequence sequence;
  int head, first_column, teams;

  INLINE int chunks() const { return (sequence.count - 1) / CHUNK + 1; }
};

INLINE Stage& stage_of(u32 chunk) {
  extern __shared__ Stage stages[];
  return stages[chunk % STAGES];
}

// A thread finds the factors of its four tokens in each 16 side by side.
INLINE u32 place_of_token(u32 token) { return token / 16 * 16 + token % 8 / 2 * 4 + token / 8 % 2 * 2 + token % 2; }

// These two take turns. The loaders arrive at the first and wait at the second, and the teams do the opposite.
enum Barrier { LOADED = 1, FINISHED = 2 };

{% include "recurrent/scan/%s.cuh" % chunking.family %}

{% include "recurrent/scan/loader.cuh" %}

{% include "recurrent/scan/units.cuh" %}

{% include "recurrent/scan/multiplier.cuh" %}

// Calls visit(mask, first) for each 32 sequences, with a bit for each chunked one, until it returns true.
template <class Visit> INLINE void for_chunked_masks(const Params& p, int valid, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < valid; first += 32)
    if (visit(__ballot_sync(ALL_LANES, first + lane() < valid && is_chunked(p, Sequence(p, first + lane()))), first)) return;
}

INLINE int chunked_sequence(const Params& p, int valid, int rank) {
  int index = 0;
  for_chunked_masks(p, valid, [&](u32 mask, int first) {
    index = first + __popc(__ballot_sync(ALL_LANES, __popc(mask << (31 - lane())) <= rank));
    rank -= __popc(mask);
    return rank < 0;
  });
  return index;
}

// Only chunked sequences are numbered, so the grid need not grow with the decodes beside them. Teams that share a block
// also share the loads of q and k, but they share its tensor cores too. So they do that only once every SM has work.
template <class Scan> INLINE void for_own_work(const Params& p, Scan scan) {
  const int valid = valid_sequences(p);
  u32 all_heads = 0;
  for_chunked_masks(p, valid, [&](u32 mask, int) { return all_heads += __popc(mask) * p.heads, false; });
  const int teams = all_heads * COLUMN_BLOCKS > p.sm_count ? TEAMS : 1;
#pragma unroll 1
  for (u32 number = blockIdx.x * teams; number < all_heads * COLUMN_BLOCKS; number += gridDim.x * teams) {
    const u32 heads_before = number / COLUMN_BLOCKS;
    const Sequence sequence = with_checked_slots(p, Sequence(p, chunked_sequence(p, valid, heads_before / p.heads)));
    if (sequence.is_live) scan(Work{sequence, int(heads_before % p.heads), int(number % COLUMN_BLOCKS * COLUMNS), teams});
  }
}

extern "C" __global__ void __launch_bounds__({{ threads }}, 1) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (__shfl_sync(ALL_LANES, thread(), 0) < MULTIPLIERS) {
{% if chunking.teams > 1 %}
    claim_registers<224>();
{% endif %}
    for_own_work(p, [&](const Work& work) { multiply_chunks(p, work); });
  } else {
{% if chunking.teams > 1 %}
    shed_registers<56>();
{% endif %}
    for_own_work(p, [&](const Work& work) { load_chunks(p, work); });
  }
}
