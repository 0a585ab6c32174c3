{# A chunk of a sequence, and its places in the call's scratch. Needs shape.cuh. #}
constexpr int CHUNK = {{ chunking.chunk_tokens }}, SUMMARY_BYTES = {{ chunking.summary_bytes }};

INLINE u32 chunks_of(const Sequence& sequence) { return u32(sequence.count - 1) / CHUNK + 1; }

struct Chunk {
  Token first;
  int count;
  bool is_first;

  INLINE Chunk(const Sequence& sequence, int skipped)
      : first(sequence.first + skipped), count(min(CHUNK, sequence.count - skipped)), is_first(!skipped) {}
  INLINE u32 row(const Params& p) const { return first.batch * p.tokens + first.row; }
  INLINE u8* summary(const Params& p, int head) const { return p.summaries + (i64(row(p)) * p.heads + head * count) * SUMMARY_BYTES; }
  INLINE u32 offset(int piece, int token) const { return (piece * count + token) * 16; }
  // First chunks start at least a shortest sequence apart, and later ones a whole chunk. The two kinds take turns.
  INLINE i64 place(const Params& p) const { return row(p) / {{ shortest_chunked }} * 2 + is_first; }
{% if by_channel %}
  INLINE float* totals(const Params& p, int head) const { return (float*)(p.summaries + p.totals_offset) + (place(p) * p.heads + head) * KEYS; }
{% endif %}
};

{% include "recurrent/growth.cuh" %}
