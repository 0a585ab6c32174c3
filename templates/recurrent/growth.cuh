{# Finds the heads whose decays are too far above 1 for products in float16. Needs shape.cuh. #}
// The chunks' kernel marks each chunk with such a decay. The scan then leaves that head's state as it was, and the
// token-by-token kernel, which comes last, computes the head anew. Up to the limit, a chunk's decays multiply to 16 at most.
[[maybe_unused]] constexpr float MOST_LOG2_DECAY = 1.f / 16, MOST_DECAY = 1.0442f;

INLINE u8& growth_mark(const Params& p, const Chunk& chunk, int head) {
  return p.summaries[p.marks_offset + i64(head) * p.places + chunk.place(p)];
}

// Whole warps call this, for a chunked sequence with valid offsets.
INLINE bool outgrows_chunks(const Params& p, const Sequence& sequence, int head) {
  if ({{ "!p.may_grow" if chunking.can_overflow else "true" }}) return false;
  u32 marks = 0;
#pragma unroll 1
  for (u32 first = 0; first < chunks_of(sequence); first += 4 * 32)
#pragma unroll
    for (int i = 0; i < 4; ++i) marks |= growth_mark(p, Chunk(sequence, min(first + 32 * i + lane(), chunks_of(sequence) - 1) * CHUNK), head);
  return __any_sync(ALL_LANES, marks);
}
