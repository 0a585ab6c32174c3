{# Divides a step's chunked sequences between the blocks, on the device. #}
constexpr int FIRST_PASS_TASKS = {{ chunking.first_pass_tasks }};  // A segment of one head has this many at most.
static_assert(FIRST_PASS_TASKS >= INNER_TASKS && FIRST_PASS_TASKS >= COLUMN_BLOCKS, "the host counts fewer");

// Calls visit(chunks, first) for each 32 sequences until it returns true. A lane has the chunks of one, or else 0.
template <class Visit> INLINE void for_chunk_counts(const Params& p, int valid, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < valid; first += 32) {
    // Most batches take one round, so it would be a waste to prepare running addresses.
    const int index = unhoisted(first + fresh_thread_index() % 32);
    const Sequence sequence(p, min(index, valid - 1));
    if (visit(index < valid && is_chunked(p, sequence) ? chunks_of(sequence) : 0, first)) return;
  }
}

// Tasks are numbered through the first pass, the second, and then the whole sequences. Only chunked sequences have any,
// so the grid need not grow with the decodes beside them.
struct Schedule {
  int valid, teams;
  u32 all_chunks = 0, all_cuts = 0, first, stride, end;

  // The block's threads call this together.
  INLINE Schedule(const Params& p) : valid(valid_sequences(p)) {
    u32 whole = 0, longest = 0;
    for_chunk_counts(p, valid, [&](u32 chunks, int) { return whole += chunks > 0, all_chunks += chunks, longest = max(longest, chunks), false; });
    whole = __reduce_add_sync(ALL_LANES, whole), all_chunks = __reduce_add_sync(ALL_LANES, all_chunks);
    // Teams that share a block share the loads of q and k, but its tensor cores too. So they do that only once every SM has work.
    teams = whole * p.heads * COLUMN_BLOCKS > p.sm_count ? TEAMS : 1;
    if (is_cut(p, __reduce_max_sync(ALL_LANES, longest)))
      for_chunk_counts(p, valid, [&](u32 chunks, int) {
        const u32 cuts = cuts_of(p, chunks);
        return all_cuts += __reduce_add_sync(ALL_LANES, cuts), whole -= __popc(__ballot_sync(ALL_LANES, cuts)), false;
      });
    first = blockIdx.x, stride = gridDim.x, end = segment_tasks(p) + whole * p.heads * (teams > 1 ? COLUMN_BLOCKS / TEAMS : COLUMN_BLOCKS);
    if (all_cuts) draw_ticket(p);
  }

  // A sequence gets its share of the cuts that the chip has room for, if that share and the sequence are large enough.
  INLINE bool is_cut(const Params& p, u32 chunks) const {
    if ({{ "!p.handovers" if chunking.splits else "true" }}) return false;
    return chunks >> p.log2_shortest_segment >= {{ fewest_segments }} && chunks * p.most_cuts >= {{ chunking.least_share }} * all_chunks;
  }
  INLINE u32 cuts_of(const Params& p, u32 chunks) const {
    return is_cut(p, chunks) ? min(min(chunks * p.most_cuts / all_chunks, (chunks >> p.log2_shortest_segment) - 1), {{ most_sequence_cuts }}u) : 0;
  }
  INLINE u32 first_pass_tasks(const Params& p) const { return all_cuts * p.heads * FIRST_PASS_TASKS; }
  INLINE u32 segment_tasks(const Params& p) const { return all_cuts * p.heads * (FIRST_PASS_TASKS + COLUMN_BLOCKS); }

  // Blocks take their tasks in the order in which they start: the first pass, the whole sequences, and the second pass.
  // So the second waits only for blocks that are running, and that wait for none.
  INLINE void draw_ticket(const Params& p) {
    const u32 blocks = min(gridDim.x, end), leading = first_pass_tasks(p);
    if (blockIdx.x >= blocks) return;
    u32& drawn = (u32&)stage_of(0).factors[0][0];
    if (thread() == 0) drawn = atomicInc(p.counters, blocks - 1);
    __syncthreads();
    const u32 ticket = __shfl_sync(ALL_LANES, drawn, 0);
    __syncthreads();
    stride = blocks - segment_tasks(p);
    if (ticket >= leading && ticket < leading + stride) first = ticket - leading + segment_tasks(p);
    else first = ticket < leading ? ticket : ticket - stride, stride = end;
  }

  // With the sequences' weights laid end to end, finds the one at `rank`, which it makes relative to that sequence.
  template <class Weigh> INLINE Sequence sequence_at(const Params& p, u32& rank, Weigh weigh) const {
    int index = 0;
    for_chunk_counts(p, valid, [&](u32 chunks, int first) {
      const u32 weight = weigh(chunks);
      const bool is_before = running_sum(weight) <= rank;
      const int before = __popc(__ballot_sync(ALL_LANES, is_before));
      return index = first + before, rank -= __reduce_add_sync(ALL_LANES, is_before ? weight : 0), before < 32;
    });
    return with_checked_slots(p, Sequence(p, index));
  }

  INLINE Work work(const Params& p, u32 task) const {
    const bool is_whole = task >= segment_tasks(p), is_first_pass = task < first_pass_tasks(p);
    if (is_whole) task = (task - segment_tasks(p)) * teams;
    else if (!is_first_pass) task -= first_pass_tasks(p);
    const u32 heads_before = is_first_pass ? task / FIRST_PASS_TASKS : task / COLUMN_BLOCKS;
    const int part = is_first_pass ? task % FIRST_PASS_TASKS : task % COLUMN_BLOCKS, head = heads_before % p.heads;
    u32 cut = heads_before / p.heads;
    const Sequence sequence = sequence_at(p, cut, [&](u32 chunks) { return is_whole ? chunks && !is_cut(p, chunks) : cuts_of(p, chunks); });
    const u32 chunks = chunks_of(sequence);
    Work work = {sequence, head, part * COLUMNS, teams, 0, (int)chunks};
    if (is_whole) return work;

    work.cuts = cuts_of(p, chunks), work.segment = cut + !is_first_pass;
    work.first_handover = heads_before - head - cut * p.heads + head * work.cuts;
    const u32 segments = work.cuts + 1, first_chunk = work.segment * chunks / segments;
    work.first_chunk = first_chunk, work.chunks = (work.segment + 1) * chunks / segments - first_chunk;
    work.teams = part < COLUMN_BLOCKS, work.slices = is_first_pass ? 0 : cut * SLICES;
    if (is_first_pass && cut) {
      const int block = (part < SUM_TASKS ? part : part - SUM_TASKS) * FIRST_PASS_TEAMS;
      work.job = part < SUM_TASKS ? Job::SUM : Job::TRANSITION, work.first_column = block * COLUMNS;
      work.teams = min(FIRST_PASS_TEAMS, (part < SUM_TASKS ? COLUMN_BLOCKS : TRANSITION_BLOCKS) - block);
    }
    return work;
  }

  template <class Scan> INLINE void for_own_work(const Params& p, Scan scan) const {
#pragma unroll 1
    for (u32 task = first; task < end; task += stride)
      if (const Work own = work(p, task); own.sequence.is_live && own.teams > 0) scan(own);
  }
};
