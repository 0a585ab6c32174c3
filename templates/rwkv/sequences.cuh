{% from "common/indices.cuh" import index_at %}
{% set wide_offsets = true %}
{% include "batch/offsets.cuh" %}

{% include "batch/idle_rows.cuh" %}

// State slots are device data and may be anything. One belongs to the first sequence with tokens that names it, so
// nothing has two writers. In a small batch each warp finds that out for itself. A large one gets a launch before, which
// fills `findings`: the number of valid requests, and then each named slot's owner. Whole warps call the functions that search.
INLINE u64 slot_at(const Params& p, int sequence) { return {{ index_at("state_slots", "sequence") }}; }

INLINE bool has_tokens(const Params& p, int sequence) {
  return !p.offsets || i64(offset_at(p, sequence)) < i64(offset_at(p, sequence + 1));
}

// The launch before a large batch's, with one block. It touches only the named slots, so the pool's size is no cost.
INLINE void survey(const Params& p) {
  int* owners = p.findings + 1;
  if (threadIdx.x == 0) p.findings[0] = p.requests;
  #pragma unroll 1
  for (int sequence = threadIdx.x; p.state_slots && sequence < p.requests; sequence += blockDim.x)
    if (const u64 slot = slot_at(p, sequence); slot < p.pool) *(volatile int*)(owners + slot) = p.requests;
  __syncthreads();
  #pragma unroll 1
  for (int index = threadIdx.x; index < p.requests; index += blockDim.x) {
    const u64 slot = p.state_slots ? slot_at(p, index) : p.pool;
    if (p.offsets && !has_valid_offsets(p, index)) atomicMin(p.findings, index);
    if (slot < p.pool && has_tokens(p, index)) atomicMin(owners + slot, index);
  }
}

INLINE int valid_requests(const Params& p) { return p.findings ? p.findings[0] : count_valid_requests(p); }

// The state's row for a sequence with tokens, or one outside the pool if it may have none.
INLINE u64 claimed_slot(const Params& p, int sequence) {
  if (!p.state_slots) return sequence;
  const u64 slot = slot_at(p, sequence);
  if (p.findings) return slot < p.pool && p.findings[1 + slot] == sequence ? slot : p.pool;
  bool is_taken = false;
  #pragma unroll 1
  for (int earlier = threadIdx.x % 32; earlier < sequence; earlier += 32)
    is_taken |= slot_at(p, earlier) == slot && has_tokens(p, earlier);
  return __any_sync(ALL_LANES, is_taken) ? p.pool : slot;
}

// The rows that the valid requests own, and what the rows after them get.
struct Claimed {
  i64 begin, end;
  float after;

  INLINE Claimed(const Params& p, int valid) {
    const OwnedRows owned(p, valid);
    begin = owned.begin, end = owned.end, after = owned.lost_a_request(p) ? NOT_A_NUMBER : 0.f;
  }
};
