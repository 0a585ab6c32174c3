{# The workers are the consumers, and loop over the tiles that the producer brings. #}
INLINE void receive_tile(const Tile& tile, Ring ring) {
  shared().full[ring.stage].wait(ring.parity);
  patch_tile(tile, ring.stage);
}

INLINE void release_stage(u32 stage) {
  if (lane() == 0) shared().empty[stage].arrive();
}

INLINE void pass_stage(u32 stage) {
  sync_warp();  // No product holds the lanes together here, but the emulator cannot see that.
  release_stage(stage);
}

{% if tiling.row_warps > 4 %}
// A warpgroup without rows leaves the tensor cores to the other.
INLINE void pass_tiles(const Segment& s, Split split, Ring& ring) {
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance()) {
    receive_tile(tile_of(s, index), ring);
    pass_stage(ring.stage);
  }
}

{% endif %}
INLINE void attend_split(const Params& p, const Segment& s, Split split, const Rows& rows, u32 group, Ring& ring,
    Softmax& softmax, Output& output) {
{% if tiling.overlaps_softmax %}
  // A tile's values are added while the next tile's softmax runs. The first turn adds with weights of zero.
  Weights weights = {};
  u32 behind = ring.stage;
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance()) {
    const Tile tile = tile_of(s, index);
    receive_tile(tile, ring);
    Scores scores;
    start_scores(group, scores, keys_in(ring.stage));
    start_adding_values(group, output, weights, values_in(behind));
    await_product<1>(scores);
    make_logits(p, s, tile, rows, scores);
    const Correction correction = softmax.exponentiate(rows, scores);
    pin(scores.x[0]);
    // This returns at once, but keeps ptxas from moving the next wait above the exponentials.
    shared().full[ring.stage].wait(ring.parity);  // It orders nothing, so the emulator cannot see that it is needed.
    await_product<0>(output);
    if (behind != ring.stage) release_stage(behind);
    behind = ring.stage;
    correction.apply(output);
    weights = pack_weights(scores);
  }
  start_adding_values(group, output, weights, values_in(behind));
  await_product<0>(output);
  release_stage(behind);
{% else %}
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance()) {
    receive_tile(tile_of(s, index), ring);
    const Tile tile = with_presence(tile_of(s, index), ring.stage);
    if (is_empty(tile)) {
      pass_stage(ring.stage);
      continue;
    }
    Correction correction;
    Weights weights;
    const auto compute_weights = [&] {
      Scores scores;
      start_scores(group, scores, keys_in(ring.stage));
      await_product<0>(scores);
      make_logits(p, s, tile, rows, scores);
      correction = softmax.exponentiate(rows, scores);
      weights = pack_weights(scores);
    };
  {% if tiling.shares_weights %}
    if (group == 0) compute_weights(), give_weights(weights, correction, ring.handed);
    else take_weights(weights, correction, ring.handed);
    ring.handed ^= 1;
  {% else %}
    compute_weights();
  {% endif %}
    correction.apply(output);
    start_adding_values(group, output, weights, values_in(ring.stage));
    await_product<0>(output);
  {% if shape.tokens.scattered %}
    sync_warp();  // Every lane has now read the stage's gaps.
  {% endif %}
    release_stage(ring.stage);
  }
{% endif %}
}

INLINE void consume_listed(const Params& p, u32 group, Ring& ring) {
{% if tiling.prefetches_queries %}
  if (shared().listed && p.q_aligned) start_queries(p, shared().segments[0]);
{% endif %}
  for_each_split([&](const Segment& s, Split split) {
    const Rows rows = prepare_rows(p, s, split);
    Softmax softmax;
    Output output = {};
{% if tiling.row_warps > 4 %}
    if (uniform(group * WARPGROUP_ROWS >= rows_of(s))) pass_tiles(s, split, ring);
    else attend_split(p, s, split, rows, group, ring, softmax, output);
{% else %}
    attend_split(p, s, split, rows, group, ring, softmax, output);
{% endif %}
    finish_split(p, s, split, rows, softmax, output);
  });
}
