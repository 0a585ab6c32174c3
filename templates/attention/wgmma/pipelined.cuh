{# The main loop in which a turn at the tensor cores has one tile's q·k and the previous tile's p·v. #}
{% include "attention/wgmma/turns.cuh" %}

INLINE void attend_split(const Params& p, const Segment& s, Split split, const Rows& rows, u32 group, Ring& ring,
    Softmax& softmax, Output& output) {
  const Turns turns(s, group);
  const Item bounds = s;  // The few members that every tile needs stay in registers.
  Tile tile = tile_of(bounds, split.begin);
  bool open = is_open(bounds, tile);
  Scores scores;
  Weights weights;
  receive_keys(group, tile, ring);
  turns.await_first();
  start_stage_scores(group, scores, ring);
  turns.pass();
  await_product<0>(scores);
  release_keys(group, ring.stage);
  u32 behind = ring.stage;
#pragma unroll 1
  for (int index = split.begin + 1;; ++index) {
    const auto finish_adding = [&] {
      await_product<0>(output);
      if (behind != ring.stage) release_values(group, behind);
    };
{% if not tiling.overlaps_softmax %}
    finish_adding();
{% endif %}
    make_logits(p, s, tile, open, rows, scores);
    const Correction correction = softmax.exponentiate(rows, scores);
    pin(scores);
    receive_values(group, tile, ring);
{% if tiling.overlaps_softmax %}
    finish_adding();
{% endif %}
    if (behind != ring.stage) correction.apply(output);  // Before the first tile, the output is zero.
    weights = pack_weights(scores);
    behind = ring.stage, ring.advance();
    if (index == split.end) break;
    tile = tile_of(bounds, index), open = is_open(bounds, tile);
    receive_keys(group, tile, ring);
    turns.await();
    start_stage_scores(group, scores, ring);
    start_adding_values(group, output, weights, values_in(behind));
    turns.pass();
    await_product<1>(scores);
    release_keys(group, ring.stage);
  }
  turns.await();
  start_adding_values(group, output, weights, values_in(behind));
  turns.pass_last();
  start_next_queries(p, s, split);
  await_product<0>(output);
  release_values(group, behind);
}
