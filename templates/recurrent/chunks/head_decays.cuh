{# A head has one decay. Then the heads that share q and k share the scores too, and only decay them differently. #}
constexpr int MOST_HEADS = {{ most_block_heads }};
// Any less gives a decay of 0 as well. The floor keeps the sums finite, and small enough for exact differences.
constexpr float LEAST_LOG2_DECAY = -127;

struct Inputs {
  ChunkTile<T, KEYS> q, k;
};
static_assert(sizeof(Inputs) <= {{ chunking.input_bytes }}, "the host reserves less");

struct alignas(8) Gates {
  float log2_decays[CHUNK];  // Each is the sum from the chunk's start to its token.
  float strengths[CHUNK];
};

// A warp has one head's, and a lane those of two tokens.
struct RawGates {
  HeadGates of_tokens[2];

  INLINE void load(const Params& p, const Chunk& chunk, int head) {
#pragma unroll
    for (int i = 0; i < 2; ++i) of_tokens[i].load(p, chunk.first + min(2 * lane() + i, chunk.count - 1), head);
  }

  INLINE void compute(const Params& p, const Chunk& chunk, int head, Gates& gates) {
    const int token = 2 * lane();
    float log2_decay[2], strength[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      log2_decay[i] = token + i < chunk.count ? max_or_nan(of_tokens[i].log2_decay(p), LEAST_LOG2_DECAY) : 0.f;
      strength[i] = token + i < chunk.count ? of_tokens[i].strength(p) : 0.f;
    }
    const bool grows = __any_sync(ALL_LANES, fmaxf(log2_decay[0], log2_decay[1]) > 0);
    if (lane() == 0) growth_mark(p, chunk, head) = grows;
    const float through_second = running_sum(log2_decay[0] + log2_decay[1]);
    const float before = __shfl_up_sync(ALL_LANES, through_second, 1);
    if (token >= CHUNK) return;
    *(float2*)&gates.log2_decays[token] = {(token ? before : 0.f) + log2_decay[0], through_second};
    *(float2*)&gates.strengths[token] = {strength[0], strength[1]};
  }
};

{% if delta %}
// Leaves a row's entry with one of its four lanes, and zeros with the others.
INLINE void take_diagonal(float (&entries)[2], Square& square) {
  for_elements([&](int row, int i) { entries[row] += Square::row_of(row) == Square::column_of(i) ? square.at(row, i) : 0.f; });
}

{% endif %}
INLINE Scores multiply(const Params& p, const Inputs& inputs, Rows& rows) {
  Scores scores = {};
  const auto queries = load_left<1, KEYS>(inputs.q.view(first_token_at(0)));
  for_own_squares([&](int distance) { add_abt(scores.at[distance].of_queries, queries, inputs.k.view(first_token_at(distance))); });
{% if delta %}
  Square among_queries = {};
  add_abt(among_queries, queries, queries);
  const auto keys = load_left<1, KEYS>(inputs.k.view(first_token_at(0)));
  for_own_squares([&](int distance) { add_abt(scores.at[distance].of_keys, keys, inputs.k.view(first_token_at(distance))); });
  float query_squares[2] = {}, key_squares[2] = {};
  take_diagonal(query_squares, among_queries), take_diagonal(key_squares, scores.at[0].of_keys);
  rows.normalize(p, scores, query_squares, key_squares);
  scores.at[0].of_keys.for_each([](float& x, int row, int column) { x = column < row ? x : 0.f; });
{% endif %}
  scores.at[0].of_queries.for_each([](float& x, int row, int column) { x = column <= row ? x : 0.f; });
  rows.take_units(scores);
  return scores;
}

INLINE void write_summaries(const Params& p, const Chunk& chunk, int first_head) {
  extern __shared__ Inputs dynamic[];
  __shared__ Gates gates[MOST_HEADS];
  Inputs& inputs = dynamic[0];
  RawGates raw[MOST_HEADS / SQUARES];
#pragma unroll
  for (int i = 0; i < MOST_HEADS; i += SQUARES)
    if (i + warp() < p.block_heads) raw[i / SQUARES].load(p, chunk, first_head + i + warp());
  const int shared_head = first_head / p.group;
  const T* queries = first_own_piece<KEYS>(p.q + chunk.first.offset(p.q_strides, shared_head), p.q_strides[1], thread());
  const T* keys = first_own_piece<KEYS>(p.k + chunk.first.offset(p.k_strides, shared_head), p.k_strides[1], thread());
  with_known_count(chunk, [&](Chunk known) {
    copy_rows<KEYS, THREADS>(inputs.q, queries, p.q_strides[1], known.count, thread());
    copy_rows<KEYS, THREADS>(inputs.k, keys, p.k_strides[1], known.count, thread());
  });
  commit_copies();
#pragma unroll
  for (int i = 0; i < MOST_HEADS; i += SQUARES)
    if (i + warp() < p.block_heads) raw[i / SQUARES].compute(p, chunk, first_head + i + warp(), gates[i + warp()]);
  await_copies<0>();
  __syncthreads();
  Rows rows;
  const Scores common = multiply(p, inputs, rows);

#pragma unroll 1
  for (int i = 0; i < p.block_heads; ++i) {
    const auto& sums = gates[i].log2_decays;
    const float own[2] = {sums[own_token(0)], sums[own_token(1)]}, whole = sums[CHUNK - 1];
    const Decays decays = { {exp2_fast(own[0]), exp2_fast(own[1])}, {exp2_fast(whole - own[0]), exp2_fast(whole - own[1])}, exp2_fast(whole) };
    const auto decayed = [&](int distance) {
      const ColumnValues earlier(sums, distance);
      SquareScores scores = common.at[distance];
      for_elements([&](int row, int j) {
        const bool is_seen = distance || Square::column_of(j) <= Square::row_of(row);
        const float decay = is_seen ? exp2_fast(own[row] - earlier.at[j]) : 0.f;
        scores.of_queries.at(row, j) *= decay;
{% if delta %}
        scores.of_keys.at(row, j) *= decay;
{% endif %}
      });
      return scores;
    };
    write_summary(p, chunk, first_head + i, decayed, rows, decays, gates[i].strengths);
  }
}
