{# The main loop that finishes a tile before it starts the next, and so holds only one stage. #}
{% if tiling.shares_weights %}
{% include "attention/wgmma/handover.cuh" %}

{% endif %}
INLINE void attend_split(const Params& p, const Segment& s, Split split, const Rows& rows, u32 group, Ring& ring,
    Softmax& softmax, Output& output) {
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance()) {
    receive_keys(group, tile_of(s, index), ring);
{% if tiling.row_warps > 4 and tiling.uses_tma %}
    if (rows_of(s) > WARPGROUP_ROWS && needs_patch(tile_of(s, index))) sync_workers();  // The second warpgroup waits for the patch.
{% endif %}
    const Tile tile = with_presence(tile_of(s, index), ring.stage);
    if (is_empty(tile)) {
      pass_stage(group, ring);
      continue;
    }
    Correction correction;
    Weights weights;
    const auto compute_weights = [&] {
      const bool open = is_open(s, tile);
      Scores scores;
      start_stage_scores(group, scores, ring);
      await_product<0>(scores);
      release_keys(group, ring.stage);
      make_logits(p, s, tile, open, rows, scores);
      correction = softmax.exponentiate(rows, scores);
      weights = pack_weights(scores);
      receive_values(group, tile, ring);
    };
{% if tiling.shares_weights %}
    if (group == 0) compute_weights(), give_weights(weights, correction, ring.handed);
    else release_keys(group, ring.stage), take_weights(weights, correction, ring.handed);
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
    release_values(group, ring.stage);
  }
}
