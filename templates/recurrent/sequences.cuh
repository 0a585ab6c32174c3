{# The sequences of a batch and their slots. With `slot_for_each_draft`, each draft token leaves a state of its own. #}
{% from "common/indices.cuh" import index_at %}
{% set wide_offsets = true %}
{% include "batch/offsets.cuh" %}

{% include "batch/idle_rows.cuh" %}

// A token's place in the arrays of tokens. Packed arrays have a batch of 0.
struct Token {
  int batch, row;

  INLINE Token operator+(int count) const { return {batch, row + count}; }
  template <int AXES> INLINE i64 offset(const i64 (&strides)[AXES], int head = 0) const {
    return batch * strides[0] + row * strides[1] + (AXES > 2 ? head * strides[AXES - 1] : 0);
  }
};

// Whole warps call these two.
INLINE int valid_sequences(const Params& p) { return !p.offsets ? p.requests : p.findings ? p.findings[0] : count_valid_requests(p); }

// Calls fill(first token, count, value) for the rows of a packed batch that no valid sequence owns.
template <class Fill> INLINE void fill_idle_rows(const Params& p, int valid, Fill fill) {
  const OwnedRows owned(p, valid);
  const bool is_bad = p.seq_lens ? owned.lost_a_request(p, [&](int index) { return p.seq_lens[index]; }) : owned.lost_a_request(p);
  fill(Token{0, 0}, owned.begin, 0.f);
  fill(Token{0, (int)owned.end}, p.tokens - owned.end, is_bad ? NOT_A_NUMBER : 0.f);
}

INLINE u64 slot_at(const Params& p, int sequence, int column) {
  const i64 at = sequence * p.slot_strides[0] + column * p.slot_strides[1];
  return p.state_slots ? {{ index_at("state_slots", "at") }} : sequence;
}
INLINE bool is_null(const Params& p, u64 slot) { return p.has_null_slot && slot == p.null_slot; }

// Lengths, slots and accepted counts are device data, and may be anything. Only a live sequence touches a state.
struct Sequence {
  int index, count;
  Token first;
  u64 first_slot;
  int accepted = 0;  // Unless it is 0, the tokens are drafts.
  bool is_new = false, is_padding, is_live;

  // This means nothing unless the sequence's offsets are valid. Its slots are yet to be checked.
  INLINE Sequence(const Params& p, int index) : index(index), count(p.tokens), first{index, 0}, first_slot(slot_at(p, index, 0)) {
    if (p.offsets) first = {0, (int)offset_at(p, index)}, count = offset_at(p, index + 1) - first.row;
    const int length = p.seq_lens ? p.seq_lens[index] : 0x7fffffff, stated = p.accepted ? p.accepted[index] : 0;
    is_padding = is_null(p, first_slot) || count <= 0 || length == 0;
    is_new = length == count;
    accepted = is_new ? 0 : stated;
    const bool drafts_fit = accepted > 0 && max(accepted, count) <= p.most_drafts;
    is_live = !is_padding && length >= count && count <= p.most_tokens && (!accepted || drafts_fit);
  }

  INLINE float filler() const { return is_padding ? 0.f : NOT_A_NUMBER; }

  // These are columns of `state_slots`. The written ones are the first.
{% if slot_for_each_draft %}
  INLINE int read_column() const { return max(accepted - 1, 0); }
  INLINE int written_columns() const { return accepted ? count : 1; }
{% else %}
  INLINE int read_column() const { return 0; }
  INLINE int written_columns() const { return 1; }
{% endif %}
  INLINE int used_columns() const { return is_live ? written_columns() + (read_column() >= written_columns()) : 0; }
  INLINE u64 slot(const Params& p, int column) const { return column ? slot_at(p, index, column) : first_slot; }
  INLINE u64 used_slot(const Params& p, int i) const { return slot(p, i < written_columns() ? i : read_column()); }
};

// A slot belongs to the first sequence that uses it, so none has two writers. In a small batch each warp finds that
// out for itself. A large one first gets a survey, which fills `findings` with the number of valid sequences and a
// hash table of the used slots. Its size follows the batch's, so the pool's size costs nothing.
struct alignas(16) SlotUse {
  u64 slot;
  int sequence, next;  // A bucket's uses form a list in any order, which ends at −1.
};
INLINE SlotUse* slot_uses(const Params& p) { return (SlotUse*)p.findings + 1; }
INLINE int* buckets(const Params& p) { return (int*)(slot_uses(p) + p.most_uses); }
INLINE u32 bucket_count(const Params& p) { return 4 * p.most_uses; }
INLINE int* bucket_of(const Params& p, u64 slot) { return buckets(p) + __umulhi(u32(slot) * 0x9e3779b9, bucket_count(p)); }

// This is a launch of one block.
INLINE void survey(const Params& p) {
  if (thread() == 0) p.findings[0] = p.requests;
#pragma unroll 1
  for (u32 i = thread(); i < bucket_count(p) / 4; i += THREADS) ((int4*)buckets(p))[i] = {-1, -1, -1, -1};
  __syncthreads();
#pragma unroll 1
  for (u32 use = thread(); use < p.most_uses; use += THREADS) {
    const Sequence sequence(p, use % p.requests);
    if (use / p.requests >= sequence.used_columns()) continue;
    const u64 slot = sequence.used_slot(p, use / p.requests);
    slot_uses(p)[use] = {slot, sequence.index, atomicExch(bucket_of(p, slot), use)};
  }
#pragma unroll 1
  for (int index = thread(); p.offsets && index < p.requests; index += THREADS)
    if (!has_valid_offsets(p, index)) atomicMin(p.findings, index);
}

INLINE bool survey_finds_taken(const Params& p, int index, u64 slot) {
#pragma unroll 1
  for (int next = *bucket_of(p, slot); next >= 0;) {
    const SlotUse use = slot_uses(p)[next];
    if (use.slot == slot && use.sequence < index) return true;
    next = use.next;
  }
  return false;
}

// Each lane looks at some of the earlier sequences.
INLINE bool lane_finds_taken(const Params& p, int index, u64 slot) {
  bool is_taken = false;
#pragma unroll 1
  for (int earlier = lane(); earlier < index; earlier += 32) {
    if (!p.accepted && slot_at(p, earlier, 0) != slot) continue;
    const Sequence other(p, earlier);
#pragma unroll 1
    for (int i = 0; i < other.used_columns(); ++i) is_taken |= other.used_slot(p, i) == slot;
  }
  return is_taken;
}

// Whole warps call this.
INLINE Sequence with_checked_slots(const Params& p, Sequence sequence) {
  bool is_bad = false;
#pragma unroll 1
  for (int i = 0; p.state_slots && i < sequence.used_columns(); ++i) {
    const u64 slot = sequence.used_slot(p, i);
    is_bad |= slot >= p.pool || is_null(p, slot) || (!p.findings && lane_finds_taken(p, sequence.index, slot));
#pragma unroll 1
    for (int later = i + 1 + lane(); later < sequence.written_columns(); later += 32) is_bad |= sequence.used_slot(p, later) == slot;
  }
#pragma unroll 1
  for (int i = lane(); p.most_uses && i < sequence.used_columns(); i += 32) is_bad |= survey_finds_taken(p, sequence.index, sequence.used_slot(p, i));
  sequence.is_live &= !__any_sync(ALL_LANES, is_bad);
  return sequence;
}
