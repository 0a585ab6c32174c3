{# The loaders' side of the ring of stages. #}
INLINE u32 loader() { return (threadIdx.x - MULTIPLIERS) % LOADERS; }

// A loader's addresses in the next chunk that it loads. It shares a scheduler with a warp that multiplies, and working
// them out anew for each chunk would delay that warp.
struct Sources {
  const T *values{{ ", *queries, *keys" if not by_channel }};
  const u8* summary;  // It holds for a whole chunk.

  INLINE Sources(const Params& p, const Work& work) {
    const SharedHeads heads(p, work.head);
    Chunk chunk = work.chunk(0);
    chunk.count = CHUNK, summary = chunk.summary(p, work.head);
    values = first_own_piece<COLUMNS>(p.v + chunk.first.offset(p.v_strides, heads.v) + work.first_column, p.v_strides[1], loader());
{% if not by_channel %}
    queries = first_own_piece<KEYS>(p.q + chunk.first.offset(p.q_strides, heads.q), p.q_strides[1], loader());
    keys = first_own_piece<KEYS>(p.k + chunk.first.offset(p.k_strides, heads.k), p.k_strides[1], loader());
{% endif %}
  }
  INLINE void advance(const Params& p) {
    summary += i64(p.heads) * (CHUNK * SUMMARY_BYTES), values = rows_on(values, CHUNK, p.v_strides[1]);
{% if not by_channel %}
    queries = rows_on(queries, CHUNK, p.q_strides[1]), keys = rows_on(keys, CHUNK, p.k_strides[1]);
{% endif %}
  }
};

// Starts to copy a matrix from a summary. Of a triangular one, the squares above the diagonal were never written.
template <int WIDTH, bool IS_TRIANGULAR>
INLINE void copy_matrix(ChunkTile<T, WIDTH>& tile, const Chunk& chunk, const u8* summary, Piece matrix) {
  constexpr int PIECES = WIDTH / 8, STEP = LOADERS / CHUNK;
  const u32 copier = loader(), token = copier % CHUNK, own = ChunkTile<T, WIDTH>::Layout::chunk(token, copier / CHUNK);
  const u8* from = summary + chunk.offset(matrix + copier / CHUNK, token);
#pragma unroll
  for (int first = 0; first < PIECES; first += STEP, from += chunk.offset(STEP, 0)) {
    const u32 piece = first + copier / CHUNK;
    const bool exists = token < chunk.count && (!IS_TRIANGULAR || piece / 2 <= token / 16);
    if (piece < PIECES) copy_async<16>(shared_address(&tile) + ChunkTile<T, WIDTH>::Layout::moved(own, 0, first), from, exists ? 16 : 0);
  }
}

template <bool HAS_OUTPUT> INLINE void load_chunk(const Params& p, const Work& work, const Sources& from, const Chunk& chunk, Stage& stage) {
  const u8* summary = chunk.count == CHUNK ? from.summary : chunk.summary(p, work.head);
{% if by_channel %}
  if (HAS_OUTPUT) copy_matrix<KEYS, false>(stage.queries, chunk, summary, QUERIES);
  copy_matrix<KEYS, false>(stage.keys, chunk, summary, CARRIED_KEYS);
{% if delta %}
  copy_matrix<KEYS, false>(stage.recalling_keys, chunk, summary, RECALLING_KEYS);
{% endif %}
  if (loader() < KEYS / 4) copy_async<16>(shared_address(stage.totals + 4 * loader()), chunk.totals(p, work.head) + 4 * loader(), 16);
{% else %}
  if (HAS_OUTPUT) copy_rows<KEYS, LOADERS>(stage.queries, from.queries, p.q_strides[1], chunk.count, loader());
  copy_rows<KEYS, LOADERS>(stage.keys, from.keys, p.k_strides[1], chunk.count, loader());
{% endif %}
  const int value_rows = HAS_OUTPUT || work.job == Job::SUM ? chunk.count : 0;
#pragma unroll
  for (int team = 0; team < TEAMS && team < work.teams; ++team)
    copy_rows<COLUMNS, LOADERS>(stage.values[team], from.values + team * COLUMNS, p.v_strides[1], value_rows, loader());
  if (HAS_OUTPUT) copy_matrix<CHUNK, true>(stage.to_output, chunk, summary, TO_OUTPUT);
{% if delta %}
  copy_matrix<CHUNK, true>(stage.to_state, chunk, summary, TO_STATE);
{% endif %}
#pragma unroll
  for (int first = 0; first < 4 * CHUNK; first += LOADERS) {
    const u32 token = (first + loader()) / 4, factor = loader() % 4;
    if (token < CHUNK)
      copy_async<4>(shared_address(&stage.factors[factor][place_of_token(token)]), summary + chunk.offset(FACTORS, token) + 4 * factor, token < chunk.count ? 4 : 0);
  }
{% if chunking.factors > 4 %}
  if (const u32 token = loader(); token < CHUNK)
    copy_async<4>(shared_address(&stage.factors[CARRY][place_of_token(token)]), summary + chunk.offset(FACTORS + 1, token), token < chunk.count ? 4 : 0);
{% endif %}
}

{% if chunking.transition_blocks %}
INLINE void load_slice(const Params& p, const Work& work, int step) {
  const auto& terms = work.handover(p, 1 + step / SLICES).off_diagonal;
  const int first = step % SLICES * CHUNK, rows = KEYS % CHUNK ? min(CHUNK, KEYS - first) : CHUNK;
#pragma unroll
  for (int term = 0; term < TERMS; ++term)
    copy_rows<KEYS, LOADERS>(tile_of_term(stage_of(step), term), first_own_piece<KEYS>((const T*)terms[term][first], KEYS, loader()), KEYS, rows, loader());
}

{% endif %}
INLINE void load_step(const Params& p, const Work& work, Sources& from, int step) {
{% if chunking.transition_blocks %}
  if (step < work.slices) return load_slice(p, work, step);
{% endif %}
  Chunk chunk = work.chunk(step - work.slices);
  if (work.job == Job::OUTPUT) with_known_count(chunk, [&](Chunk known) { load_chunk<true>(p, work, from, known, stage_of(step)); });
  else chunk.count = CHUNK, load_chunk<false>(p, work, from, chunk, stage_of(step));  // Only the last segment can end in a part of a chunk.
  from.advance(p);
}

INLINE void load_chunks(const Params& p, const Work& work) {
  Sources from(p, work);
  T* y = first_own_piece<COLUMNS>(p.y + work.chunk(0).first.offset(p.y_strides, work.head) + work.first_column, p.y_strides[1], loader());
#pragma unroll 1
  for (int done = -STAGES; done < work.steps(); ++done) {
    if (done >= -1) {
      await_copies<STAGES - 2>();
      publish_stage();
      // No wait at the other barrier keeps the first arrival apart from the second.
      if (done < 0) barrier<LOADED, THREADS>();
      else arrive_at_barrier<LOADED, THREADS>();
    }
    if (done >= 0) barrier<FINISHED, THREADS>();
    if (done >= work.slices && work.job == Job::OUTPUT) {
      // A thread stores the same pieces that it loads, so it may refill them without a barrier.
      const int count = work.chunk(done - work.slices).count;
#pragma unroll
      for (int team = 0; team < TEAMS && team < work.teams; ++team)
        store_rows<COLUMNS, LOADERS>(stage_of(done).values[team], y + team * COLUMNS, p.y_strides[1], count, loader());
      y = rows_on(y, CHUNK, p.y_strides[1]);
    }
    if (done + STAGES < work.steps()) load_step(p, work, from, done + STAGES);
    commit_copies();
  }
}
