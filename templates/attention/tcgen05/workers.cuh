{# The workers turn a tile's scores into weights, while the tensor cores work on the tiles before and after it. #}
// Each worker calls this once for a piece, when its part of the queries is final.
INLINE void publish_operands() {
{% if not tiling.holds_queries %}
  fence_async_proxy();
  shared().queries_ready.arrive();
{% endif %}
}

INLINE void weigh_tile(const Params& p, const Item& item, const Tile& tile, const Rows& rows, u32 team, u32 lanes,
    bool begun, Softmax& softmax, Output& output) {
  Scores scores;
  fence_after_sync();
  load_scores(scores.x, lanes + scores_column(team));
  await_tensor_loads();
  fence_before_sync();
  shared().scores_taken[score_buffer(team)].arrive();

  make_logits(p, item, tile, rows, scores);
  const Correction correction = softmax.exponentiate(rows, scores);
  const Weights weights = pack_weights(scores);

  output.await();  // that product also read the weights before these
#pragma unroll
  for (int part = 0; part < ROW_LANES; ++part) store_weights(lanes + lanes_of_part(part) + weights_column(team), weights.x);
  if (begun) correction.apply(output);
  await_tensor_stores();
  fence_before_sync();
}

// A tile of nothing but gaps has no products, but takes its turn at every barrier.
INLINE void pass_tile(u32 team, const Output& output) {
  shared().scores_taken[score_buffer(team)].arrive();
  output.added.wait(output.parity);  // or a quick warp could arrive twice in a phase
}

INLINE void weigh_piece(const Params& p, const Segment& s, Piece piece, const Rows& rows, u32 team, u32 lanes,
    Ring& ring, Softmax& softmax, Output& output) {
  bool begun = false;  // the output holds a sum
#pragma unroll 1
  for (int index = piece.begin; index < piece.end; ++index, ring.advance(), output.parity ^= 1) {
    shared().scores_ready[team].wait(output.parity ^ 1);
    const Tile tile = landed(tile_of(s, index), ring.stage);
    if (is_empty(tile)) pass_tile(team, output);
    else weigh_tile(p, s, tile, rows, team, lanes, begun, softmax, output), begun = true;
    shared().weights_ready[team].arrive();
  }
{% if shape.tokens.scattered %}
  if (!begun) clear(output);
{% endif %}
}

INLINE void sit_out(Piece piece, Ring& ring) {
#pragma unroll 1
  for (int index = piece.begin; index < piece.end; ++index) ring.advance();
}

INLINE void weigh_listed(const Params& p, Ring& ring, u32& parity) {
  const u32 team = TEAMS > 1 ? warpgroup() : 0, lanes = uniform(shared().tensor_memory + warp() % 4 * 32 * TENSOR_LANE);
  Output output = {lanes + output_column(team), shared().values_added[team], parity};
{% if tiling.prefetches_queries %}
  if (shared().listed && p.q_aligned) start_queries(p, shared().segments[0]);
{% endif %}
  for_each_piece([&](const Segment& s, Piece piece) {
    const Rows rows = prepare_rows(p, s, piece);
{% if tiling.holds_queries %}
    hold_queries(lanes);
{% endif %}
    Softmax softmax;
    if (team < teams_of(s)) weigh_piece(p, s, piece, rows, team, lanes, ring, softmax, output);
    else sit_out(piece, ring);
    finish_piece(p, s, piece, rows, softmax, output);
  });
  parity = output.parity;
}
