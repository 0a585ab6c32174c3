{# The workers turn a tile's scores into weights, while the tensor cores work on the tiles before and after it. #}
// Each worker calls this once for a split, when its part of the queries is final.
INLINE void publish_operands() {
{% if not tiling.holds_queries %}
  fence_async_proxy();
  shared().queries_ready.arrive();
{% endif %}
}

INLINE void softmax_tile(const Params& p, const Item& item, const Tile& tile, const Rows& rows, u32 group, u32 lanes,
    bool begun, Softmax& softmax, Output& output) {
  Scores scores;
  fence_after_sync();
  load_scores(scores.x, lanes + scores_column(group));
  await_tensor_loads();
  fence_before_sync();
  shared().scores_taken[score_buffer(group)].arrive();

  make_logits(p, item, tile, rows, scores);
  const Correction correction = softmax.exponentiate(rows, scores);
  const Weights weights = pack_weights(scores);

  output.await();  // That product also read the weights that these replace.
#pragma unroll
  for (int part = 0; part < ROW_LANES; ++part) store_weights(lanes + lanes_of_part(part) + weights_column(group), weights.x);
  if (begun) correction.apply(output);
  await_tensor_stores();
  fence_before_sync();
}

// A tile of nothing but gaps has no products, but takes its turn at every barrier.
INLINE void pass_tile(u32 group, const Output& output) {
  shared().scores_taken[score_buffer(group)].arrive();
  output.added.wait(output.parity);  // Without this, a quick warp could arrive twice in a phase.
}

INLINE void softmax_split(const Params& p, const Segment& s, Split split, const Rows& rows, u32 group, u32 lanes,
    Ring& ring, Softmax& softmax, Output& output) {
  bool begun = false;  // It is set once the output holds a sum.
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance(), output.parity ^= 1) {
    shared().scores_ready[group].wait(output.parity ^ 1);
    const Tile tile = with_presence(tile_of(s, index), ring.stage);
    if (is_empty(tile)) pass_tile(group, output);
    else softmax_tile(p, s, tile, rows, group, lanes, begun, softmax, output), begun = true;
    shared().weights_ready[group].arrive();
  }
{% if shape.tokens.scattered %}
  if (!begun) clear(output);
{% endif %}
}

INLINE void skip_split(Split split, Ring& ring) {
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index) ring.advance();
}

INLINE void softmax_listed(const Params& p, Ring& ring, u32& parity) {
  const u32 group = SOFTMAX_GROUPS > 1 ? warpgroup() : 0, lanes = uniform(shared().tensor_memory + warp() % 4 * 32 * TENSOR_LANE);
  Output output = {lanes + output_column(group), shared().values_added[group], parity};
  start_first_queries(p);
  for_each_split([&](const Segment& s, Split split) {
    const Rows rows = prepare_rows(p, s, split);
{% if tiling.holds_queries %}
    hold_queries(lanes);
{% endif %}
    Softmax softmax;
    if (group < softmax_groups_of(s)) softmax_split(p, s, split, rows, group, lanes, ring, softmax, output);
    else skip_split(split, ring);
    finish_split(p, s, split, rows, softmax, output);
  });
  parity = output.parity;
}
