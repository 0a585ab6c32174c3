{# The recurrence token by token, in float32: for decodes, drafts, float32 tokens and batch invariance. #}
{# The state leaves no registers for addresses that the compiler would work out before the loop. #}
{% set rereads_thread = true %}
{% include "recurrent/shape.cuh" %}

// A block takes some columns of one head of one sequence, a round of tokens at a time, and its threads play two parts.
// In the recurrence each owns four columns of an eighth of the keys, which never leave its registers. Around it, a
// group of lanes carries one token: its inputs to shared memory, and its output from there. Both go by quads of numbers.
constexpr int KEY_LANES = 8, OWN_QUADS = (KEYS / 4 + KEY_LANES - 1) / KEY_LANES, KEY_QUADS = OWN_QUADS * KEY_LANES;
constexpr int TOKEN_LANES = KEYS > 64 ? 32 : 16, ROUND = THREADS / TOKEN_LANES;

struct alignas(16) Quad { float at[4]; };

struct Shared {
  Quad q[ROUND][KEY_QUADS], k[ROUND][KEY_QUADS], v[ROUND][COLUMNS / 4];
{% if by_channel %}
  Quad decay[ROUND][KEY_QUADS];
{% else %}
  float decay[ROUND];
{% endif %}
{% if delta %}
  float strength[ROUND];
{% endif %}
  Quad sums[ROUND][THREADS];  // Each thread leaves its share of y, over its own keys.
};

struct Work {
  u32 head, first_column;
  SharedHeads shared;

  // The compiler would otherwise keep each array's address in registers of its own.
  INLINE Work anew() const {
    Work work = *this;
    work.head = unhoisted(head), work.shared.q = unhoisted(shared.q), work.shared.k = unhoisted(shared.k), work.shared.v = unhoisted(shared.v);
    return work;
  }
};

{% include "recurrent/tokens/state.cuh" %}

{% include "recurrent/tokens/carrier.cuh" %}

INLINE void recur(const Params& p, const Sequence& sequence, Work work) {
  __shared__ Shared shared;
  // Each draft leaves a state, so a round has one.
  const int round = sequence.accepted ? 1 : ROUND;
  const auto is_carried = [&](int done) { return carried_token() < min(round, sequence.count - done); };
  const u64 slot = slot_at(p, sequence.index, sequence.read_column());
  if (!sequence.is_new) State::prefetch(p, slot, work);
  const auto carried = [&](int done) { return Token{(int)unhoisted(sequence.first.batch), sequence.first.row + done + carried_token()}; };
  Carrier carrier(p, work);
  if (is_carried(0)) carrier.fetch(p, carried(0), work);
  State state = {};
  if (!sequence.is_new) state.load(p, slot, work);
  state.swap_layout(p);

#pragma unroll 1
  for (int done = 0;; done += round) {
    const int tokens = min(round, sequence.count - done);
    const Quad direct = carrier.deliver(p, shared);
    if (is_carried(done + round)) carrier.fetch(p, carried(done + round), work.anew());
    __syncthreads();
#pragma unroll {{ 2 if key_size <= 64 else 1 }}
    for (int token = 0; token < tokens; ++token) state.advance(shared, token);
    __syncthreads();
    if (is_carried(done)) store_output(p, shared, direct, carried(done), work.anew());
    const bool is_last = done + tokens == sequence.count;
    if (sequence.accepted || is_last) {
      state.swap_layout(p);
      state.store(p, slot_at(p, sequence.index, sequence.accepted ? done : 0), work.anew());
      if (is_last) return;
      state.swap_layout(p);
    }
  }
}

extern "C" __global__ void __launch_bounds__({{ threads }}, {{ 4 if key_size <= 64 and not delta else 3 if key_size <= 128 else 1 }})
{{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (p.surveys) return survey(p);
  const u32 heads_before = blockIdx.x / COLUMN_BLOCKS;
  const int index = heads_before / p.heads, valid = valid_sequences(p);
  const u32 head = heads_before % p.heads;
  const Work work = {head, blockIdx.x % COLUMN_BLOCKS * COLUMNS, {p, head} };
  const auto fill = [&](Token first, int count, float value) {
#pragma unroll 1
    for (int token = carried_token(); token < count && carries_values(); token += ROUND)
      store_floats({value, value, value, value}, output_of(p, first + token, work), p.wide);
  };
  if (index == p.requests) return fill_idle_rows(p, valid, fill);
  if (index >= valid) return;
  const Sequence sequence = with_checked_slots(p, Sequence(p, index));
  if (!sequence.is_live) fill(sequence.first, sequence.count, sequence.filler());
  else if (!is_chunked(p, sequence)) recur(p, sequence, work);
}
