{# Finds the heads that have a decay above 1. Needs shape.cuh. #}
// A product of decays above 1 can overflow an operand or a transition, although the state and the output are in range.
// So the chunks' kernel marks each chunk with such a decay. The scan then leaves that head's state as it was, and the
// token-by-token kernel, which comes last, computes the head anew.
[[maybe_unused]] constexpr float MOST_DECAY = 1 + 0x1p-20f;  // An approximate exponential may round to just above 1.

INLINE u8& growth_mark(const Params& p, const Chunk& chunk, int head) {
  return p.summaries[p.marks_offset + i64(head) * p.places + chunk.place(p)];
}

// Whole warps call this, for a chunked sequence with valid offsets.
INLINE bool outgrows_chunks(const Params& p, const Sequence& sequence, int head) {
  if (!p.may_grow) return false;
  u32 marks = 0;
#pragma unroll 1
  for (u32 first = 0; first < chunks_of(sequence); first += 4 * 32)
#pragma unroll
    for (int i = 0; i < 4; ++i) marks |= growth_mark(p, Chunk(sequence, min(first + 32 * i + lane(), chunks_of(sequence) - 1) * CHUNK), head);
  return __any_sync(ALL_LANES, marks);
}
