// It is read anew at each use, or the compiler would keep every address of a chunk in a register.
INLINE u32 loader() { return (fresh_thread_index() - MULTIPLIERS) % LOADERS; }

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

INLINE void load_chunk(const Params& p, const Work& work, SharedHeads heads, const Chunk& chunk, Stage& stage) {
  const u8* summary = chunk.summary(p, work.head);
{% if by_channel %}
  copy_matrix<KEYS, false>(stage.queries, chunk, summary, QUERIES);
  copy_matrix<KEYS, false>(stage.keys, chunk, summary, CARRIED_KEYS);
{% if delta %}
  copy_matrix<KEYS, false>(stage.recalling_keys, chunk, summary, RECALLING_KEYS);
{% endif %}
  if (loader() < KEYS / 4) copy_async<16>(shared_address(stage.totals + 4 * loader()), chunk.totals(p, work.head) + 4 * loader(), 16);
{% else %}
  copy_rows<KEYS, LOADERS>(stage.queries, p.q + chunk.first.offset(p.q_strides, heads.q), p.q_strides[1], chunk.count, loader());
  copy_rows<KEYS, LOADERS>(stage.keys, p.k + chunk.first.offset(p.k_strides, heads.k), p.k_strides[1], chunk.count, loader());
{% endif %}
  const T* values = p.v + chunk.first.offset(p.v_strides, heads.v) + work.first_column;
#pragma unroll
  for (int team = 0; team < TEAMS && team < work.teams; ++team)
    copy_rows<COLUMNS, LOADERS>(stage.values[team], values + team * COLUMNS, p.v_strides[1], chunk.count, loader());
  copy_matrix<CHUNK, true>(stage.to_output, chunk, summary, TO_OUTPUT);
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

INLINE void load_chunks(const Params& p, const Work& work) {
  const SharedHeads heads(p, work.head);
#pragma unroll 1
  for (int done = -STAGES; done < work.chunks(); ++done) {
    if (done >= -1) {
      await_copies<STAGES - 2>();
      publish_stage();
      // No wait at the other barrier keeps the first arrival apart from the second.
      if (done < 0) barrier<LOADED, THREADS>();
      else arrive_at_barrier<LOADED, THREADS>();
    }
    if (done >= 0) {
      barrier<FINISHED, THREADS>();
      // A thread stores the same pieces that it loads, so it may refill them without a barrier.
      const Chunk chunk(work.sequence, done * CHUNK);
      T* y = p.y + chunk.first.offset(p.y_strides, work.head) + work.first_column;
#pragma unroll
      for (int team = 0; team < TEAMS && team < work.teams; ++team)
        store_rows<COLUMNS, LOADERS>(stage_of(done).values[team], y + team * COLUMNS, p.y_strides[1], chunk.count, loader());
    }
    if (done + STAGES < work.chunks())
      with_known_count(Chunk(work.sequence, (done + STAGES) * CHUNK), [&](Chunk chunk) { load_chunk(p, work, heads, chunk, stage_of(done + STAGES)); });
    commit_copies();
  }
}
