{# Each key channel has a decay of its own, so the decays must go into the operands of the scores. #}
// Two tokens lie in neighbouring blocks of 1, 2, 4 or 8 tokens, or in different squares. The earlier one's key decays to
// the end of its block, and the later one's query from there. Both are products of decays and never quotients, so a
// decay of 0 is as safe as any other.
// The channels go by steps of 16, of which a lane has four neighbours. Their order in a product does not matter.
using Operand = LeftOperand<T, 1, 16>;

// A thread's part of one step, as memory holds it.
struct StepInputs {
  Run<T, 4> q[2], k[2];
  Numbers<4> gates[2];
  Channels channels;

  INLINE void load(const Params& p, const Chunk& chunk, int head, int step) {
    const int channel = 16 * step + lane() % 4 * 4;
    const SharedHeads shared(p, head);
    channels.load(p, head, channel, true);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Token token = chunk.first + own_token(row);
      if (own_token(row) >= chunk.count) continue;
      q[row].load(p.q + token.offset(p.q_strides, shared.q) + channel);
      k[row].load(p.k + token.offset(p.k_strides, shared.k) + channel);
      gates[row].load(channel_gates(p), token, head, channel);
    }
  }
};

// A step's tokens, decayed within blocks that double in size.
struct Decayed {
  Square queries{{ ", recalling_keys" if delta }};  // These have decayed since their block's start,
  Square carried_keys, totals;  // and these until its end, and over all of it.

  INLINE void decay_since(int row, int i, float decay) {
    queries.at(row, i) *= decay;
{% if delta %}
    recalling_keys.at(row, i) *= decay;
{% endif %}
  }

  INLINE void add_scores(SquareScores& scores, const Operand& earlier_keys) {
    add_abt(scores.of_queries, to_left<T>(queries), earlier_keys);
{% if delta %}
    add_abt(scores.of_keys, to_left<T>(recalling_keys), earlier_keys);
{% endif %}
  }

  // Adds the scores between neighbouring blocks of this size to the diagonal square, and joins the blocks.
  template <int SIZE> INLINE void join(Scores& scores) {
    SquareScores between = {};
    add_scores(between, to_left<T>(carried_keys));
    for_elements([&](int row, int i) {
      const u32 later = Square::row_of(row), earlier = Square::column_of(i);
      if (row != i / 2 + (SIZE == 8) || (SIZE < 8 && (later < earlier || (later ^ earlier) / SIZE != 1))) return;
      scores.at[0].of_queries.at(row, i) += between.of_queries.at(row, i);
{% if delta %}
      scores.at[0].of_keys.at(row, i) += between.of_keys.at(row, i);
{% endif %}
    });
    Square own = totals;
    for_elements([&](int row, int i) {
      const float other = SIZE < 8 ? __shfl_xor_sync(ALL_LANES, own.at(row, i), 4 * SIZE % 32) : own.at(1 - row, i);
      const bool is_later = SIZE < 8 ? lane() & 4 * SIZE : row;
      decay_since(row, i, is_later ? other : 1.f);
      carried_keys.at(row, i) *= is_later ? 1.f : other;
      totals.at(row, i) *= other;
    });
  }
};

// What a thread sums over its channels for its two tokens.
struct OwnSums {
  float score[2] = {}{{ ", query_squares[2] = {}, key_squares[2] = {}" if delta }};
  bool grows = false;
};

INLINE Decayed unpack(const Params& p, const Chunk& chunk, StepInputs& inputs, OwnSums& sums) {
  Decayed tokens;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float q[4], k[4], decays[4];
    inputs.q[row].unpack(q), inputs.k[row].unpack(k), inputs.gates[row].unpack(decays);
    inputs.channels.to_decays(p, decays);
{% if bonus %}
    sums.score[row] = inputs.channels.add_bonus(sums.score[row], q, k, decays);
{% endif %}
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float decay = own_token(row) < chunk.count ? decays[i] : 1.f;
      sums.grows |= decay > MOST_DECAY;
      tokens.queries.at(row, i) = q[i], tokens.carried_keys.at(row, i) = k[i], tokens.totals.at(row, i) = decay;
{% if delta %}
      tokens.recalling_keys.at(row, i) = k[i];
      sums.query_squares[row] += q[i] * q[i], sums.key_squares[row] += k[i] * k[i];
{% endif %}
{% if not bonus %}
      sums.score[row] += q[i] * k[i];
      tokens.decay_since(row, i, decay);
{% endif %}
    }
  }
  return tokens;
}

// What the warps show each other of a step. Steps take turns on two, so that one barrier is enough for each.
struct alignas(16) Exchange {
  Operand carried_keys[SQUARES][32];
  float totals[SQUARES][4][4];
};

INLINE void add_step(const Params& p, const Chunk& chunk, int head, int step, Decayed tokens, Scores& scores) {
  __shared__ Exchange exchanges[2];
  Exchange& exchange = exchanges[step % 2];
  tokens.join<1>(scores), tokens.join<2>(scores), tokens.join<4>(scores), tokens.join<8>(scores);
  (uint4&)exchange.carried_keys[own_square()][lane()] = (const uint4&)(const Operand&)to_left<T>(tokens.carried_keys);
  float totals[4] = {tokens.totals.at(0, 0), tokens.totals.at(0, 1), tokens.totals.at(0, 2), tokens.totals.at(0, 3)};
  if (lane() < 4) (float4&)exchange.totals[own_square()][lane()] = {totals[0], totals[1], totals[2], totals[3]};
  __syncthreads();
#pragma unroll
  for (int distance = 1; distance < SQUARES; ++distance) {
    const u32 square = (own_square() - distance) % SQUARES;
    float other[4];
    load_floats(other, exchange.totals[square][lane() % 4], true);
    if (distance <= own_square()) {
      const uint4 keys = (const uint4&)exchange.carried_keys[square][lane()];
      tokens.add_scores(scores.at[distance], { {keys.x, keys.y, keys.z, keys.w} });
      for_elements([&](int row, int i) { tokens.decay_since(row, i, other[i]); });
    } else {
      for_elements([&](int row, int i) { tokens.carried_keys.at(row, i) *= other[i]; });
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i] *= other[i];
  }

  if (thread() < 4) store_floats(totals, chunk.totals(p, head) + 16 * step + 4 * lane(), true);
  const auto store = [&](Piece matrix, Square& x) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      u8* to = chunk.summary(p, head) + chunk.offset(matrix + 2 * step + lane() % 4 / 2, own_token(row)) + lane() % 2 * 8;
      if (own_token(row) < chunk.count) store_floats({x.at(row, 0), x.at(row, 1), x.at(row, 2), x.at(row, 3)}, (T*)to, true);
    }
  };
  store(QUERIES, tokens.queries), store(CARRIED_KEYS, tokens.carried_keys){{ ", store(RECALLING_KEYS, tokens.recalling_keys)" if delta }};
}

INLINE void write_summaries(const Params& p, const Chunk& chunk, int head) {
  __shared__ __align__(8) float strengths[CHUNK];
  StepInputs inputs;
  inputs.load(p, chunk, head, 0);
  if (thread() < CHUNK) {
    HeadGates gates;
    gates.load(p, chunk.first + min(thread(), chunk.count - 1), head);
    strengths[thread()] = thread() < chunk.count ? gates.strength(p) : 0.f;
  }
  Scores scores = {};
  OwnSums sums;
#pragma unroll 1
  for (int step = 0; step < KEYS / 16; ++step) {
    const Decayed tokens = unpack(p, chunk, inputs, sums);
    if (step + 1 < KEYS / 16) inputs.load(p, chunk, head, step + 1);
    add_step(p, chunk, head, step, tokens, scores);
  }
  if (const bool grows = barrier_any<0, THREADS>(sums.grows); thread() == 0) growth_mark(p, chunk, head) = grows;
  const float diagonal[2] = {sum_of_lanes<1, 4>(sums.score[0]), sum_of_lanes<1, 4>(sums.score[1])};
  for_elements([&](int row, int i) {
    if (Square::row_of(row) == Square::column_of(i)) scores.at[0].of_queries.at(row, i) = diagonal[row];
  });
  Rows rows;
{% if delta %}
  rows.normalize(p, scores, sums.query_squares, sums.key_squares);
{% endif %}
  rows.take_units(scores);
  write_summary(p, chunk, head, [&](int distance) { return scores.at[distance]; }, rows, {}, strengths);
}
