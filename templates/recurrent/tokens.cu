{# The recurrence token by token, in float32: for decodes, drafts, float32 tokens and batch invariance. #}
{# A larger state leaves no registers for addresses that the compiler would work out before the loop. #}
{% set has_room = key_size <= 64 %}
{% set rereads_thread = not has_room %}
{% include "recurrent/shape.cuh" %}
{% if chunking is defined %}

{% include "recurrent/chunk.cuh" %}
{% endif %}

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
{% if not has_room %}
    work.head = unhoisted(head), work.shared.q = unhoisted(shared.q), work.shared.k = unhoisted(shared.k), work.shared.v = unhoisted(shared.v);
{% endif %}
    return work;
  }
};

{% include "recurrent/tokens/state.cuh" %}

{% include "recurrent/tokens/carrier.cuh" %}

// A sequence's tokens go by rounds. Each draft leaves a state, so a round has only one of those.
struct Rounds {
  const Sequence& sequence;

  INLINE int size() const { return sequence.accepted ? 1 : ROUND; }
  INLINE int tokens_after(int done) const { return min(size(), sequence.count - done); }
  INLINE bool is_carried(int done) const { return carried_token() < tokens_after(done); }
  INLINE Token carried(int done) const {
    return { {{ "sequence.first.batch" if has_room else "(int)unhoisted(sequence.first.batch)" }}, sequence.first.row + done + carried_token()};
  }
};

// The carrier has fetched the first round.
INLINE void recur(const Params& p, const Sequence& sequence, Work work, Carrier& carrier) {
  __shared__ Shared shared;
  const Rounds rounds = {sequence};
  const int round = rounds.size();
  State state = {};
  if (!sequence.is_new) state.load(p, sequence.slot(p, sequence.read_column()), work);
  state.swap_layout(p);

#pragma unroll 1
  for (int done = 0;; done += round) {
    const int tokens = rounds.tokens_after(done);
    const float own_weight = carrier.deliver(p, shared);
    if (rounds.is_carried(done + round)) carrier.fetch(p, rounds.carried(done + round), work.anew());
    __syncthreads();
    int token = 0;
{% if has_room %}
    if (tokens == ROUND)
#pragma unroll 4
      for (; token < ROUND; ++token) state.advance(shared, token);
{% endif %}
#pragma unroll 1
    for (; token < tokens; ++token) state.advance(shared, token);
    __syncthreads();
    if (rounds.is_carried(done)) store_output(p, shared, own_weight, rounds.carried(done), work.anew());
    const bool is_last = done + tokens == sequence.count;
    if (sequence.accepted || is_last) {
      state.swap_layout(p);
      state.store(p, sequence.slot(p, sequence.accepted ? done : 0), work.anew());
      if (is_last) return;
      state.swap_layout(p);
    }
  }
}

extern "C" __global__ void __launch_bounds__({{ threads }}, {{ 3 if key_size <= 128 else 1 }})
{{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (p.surveys) return survey(p);
  const u32 index = blockIdx.x / COLUMN_BLOCKS, head = blockIdx.y;
  const Work work = {head, blockIdx.x % COLUMN_BLOCKS * COLUMNS, {p, head} };
  const auto fill = [&](Token first, int count, float value) {
#pragma unroll 1
    for (int token = carried_token(); token < count && carries_values(); token += ROUND)
      store_floats({value, value, value, value}, output_of(p, first + token, work), p.wide);
  };
  if (index == p.requests) return fill_idle_rows(p, valid_sequences(p), fill);
  const Sequence stated(p, index);
  const bool is_scanned = is_chunked(p, stated){{ " && !(p.may_grow && index < valid_sequences(p) && outgrows_chunks(p, stated, head))" if chunking is defined }};
  Carrier carrier;
  // The loads travel while the rest of the batch is checked.
  if (stated.is_live && !is_scanned && (!p.offsets || has_valid_offsets(p, index))) {
    if (const u64 slot = stated.slot(p, stated.read_column()); slot < p.pool && !stated.is_new) State::prefetch(p, slot, work);
    carrier.load_parameters(p, work);
    if (const Rounds rounds = {stated}; rounds.is_carried(0)) carrier.fetch(p, rounds.carried(0), work);
  }
  if (index >= valid_sequences(p)) return;
  const Sequence sequence = with_checked_slots(p, stated);
  if (!sequence.is_live) fill(sequence.first, sequence.count, sequence.filler());
  else if (!is_scanned) recur(p, sequence, work, carrier);
}
