{# What a block of the scan does at a time, and what the segments of a long sequence leave for each other. #}
// A long sequence among few is cut into segments, and takes two passes. A segment turns the state S before it into
// (transition) S + (sum). The first pass finds those two for all inner segments at once, and scans the first segment.
// In the second pass each later segment links what the earlier ones have left, which gives its true start, and is scanned.
// Without the delta rule a transition is a decay for each key. With it, it is what becomes of an identity matrix, which
// goes through the segment as further value columns, with values of 0.
enum class Job { OUTPUT, SUM, TRANSITION };

constexpr int TRANSITION_BLOCKS = {{ chunking.transition_blocks }}, FIRST_PASS_TEAMS = {{ chunking.first_pass_teams }};
constexpr int SUM_TASKS = COLUMN_BLOCKS / FIRST_PASS_TEAMS, INNER_TASKS = SUM_TASKS + (TRANSITION_BLOCKS + FIRST_PASS_TEAMS - 1) / FIRST_PASS_TEAMS;
// A transition matrix passes through the stages in slices of CHUNK rows.
constexpr int SLICES = TRANSITION_BLOCKS ? (KEYS + CHUNK - 1) / CHUNK : 0;
// Its products are in bfloat16, for the range. To keep float16's accuracy, a number is then the sum of two terms.
constexpr int TERMS = {{ chunking.transition_terms }};
INLINE ChunkTile<T, KEYS>& tile_of_term(Stage& stage, int term) { return term ? stage.queries : stage.keys; }

struct alignas(16) Handover {
  float4 sum[VALUES / 16][KEYS / 8][32];  // It lies as the warps hold it. The first segment leaves its whole state.
  float diagonal[KEYS];  // It is not rounded, or a state that hardly changes would drift.
{% if delta %}
  bf16 off_diagonal[TERMS][KEYS][KEYS];
{% endif %}
};
static_assert(sizeof(Handover) == {{ chunking.handover_bytes }}, "the host reserves another size");

struct Work {
  Sequence sequence;
  int head, first_column, teams, first_chunk, chunks;
  Job job = Job::OUTPUT;
  int cuts = 0, segment = 0;
  int slices = 0;  // The ring of stages carries these slices of transitions, and then the chunks.
  u32 first_handover = 0;

  INLINE Chunk chunk(int number) const { return Chunk(sequence, (first_chunk + number) * CHUNK); }
  INLINE bool is_second_pass() const { return segment && job == Job::OUTPUT; }
  INLINE bool is_first_pass() const { return cuts && !is_second_pass(); }
  INLINE int steps() const { return slices + chunks; }
  INLINE Handover& handover(const Params& p, int of_segment) const { return ((Handover*)p.handovers)[first_handover + of_segment]; }
  // It counts the multiplying warps of the first pass, and then the blocks of the second, whose last one leaves it at 0.
  INLINE u32* counter(const Params& p) const { return p.counters + 1 + first_handover; }
};

// Whole warps call this.
INLINE void end_first_pass(const Params& p, const Work& work) {
  sync_warp();
  if (lane() == 0) release_count(work.counter(p));
}

INLINE void await_first_pass(const Params& p, const Work& work) {
  const u32 warps = (COLUMN_BLOCKS + (work.cuts - 1) * INNER_TASKS) * (MULTIPLIERS / 32);
  await_count(work.counter(p), warps);
  atomicInc(work.counter(p), warps + work.cuts * COLUMN_BLOCKS - 1);
}
