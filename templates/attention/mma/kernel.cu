// {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}
{% from "ptx/mma.cuh" import product %}
{% for part in ["common/base", "common/numbers", "ptx/math", "ptx/memory", "ptx/sync", "ptx/grid_dependency", "ptx/cp_async", "ptx/ldmatrix"] %}
{% include part ~ ".cuh" %}

{% endfor %}
{{ product(shape.cache.operand | cuda) }}
constexpr int SHARED_ALIGNMENT = 128;
INLINE void publish_operands() {}  // ldmatrix needs no more than the barrier that follows

{% include "attention/common.cuh" %}
{% include "attention/loader.cuh" %}

{% include "attention/mma/products.cuh" %}

{% if shape.skip_softmax %}
{% include "attention/mma/skip.cuh" %}

{% endif %}
INLINE void attend_listed(const Params& p) {
  Loader loader(p);
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; ++stage) loader.fill(p, stage);
  int stage = STAGES - 1;  // the one that was read last

  for_each_piece([&](const Segment& s, Piece piece) {
    const Rows rows = prepare_rows(p, s, piece);
    const Queries queries;
    Softmax softmax;
    Output output = {};
{% if shape.skip_softmax %}
    Skipper skipper(p, s);
{% elif tiling.row_warps > 1 and not tiling.splits_keys %}
    const bool has_rows = first_warp_row() < rows_of(s);
{% endif %}
#pragma unroll 1
    for (int index = piece.begin; index < piece.end; ++index) {
      const int next = stage == STAGES - 1 ? 0 : stage + 1;
      await_copies<STAGES - 2>();
      loader.widen(next);
      sync_workers();
      loader.fill(p, stage);
      stage = next;
      const Tile tile = landed(tile_of(s, index), stage);
      if (is_empty(tile)) continue;
{% if shape.skip_softmax %}
      Fetch values;
      values.aim(p, s, tile), values.look_up();
{% endif %}
{% if shape.append %}
      const bool appends = has_new_tokens(p, s, tile);
      if (appends) {
        append_keys(p, s, tile, keys_in(stage));
  {% if not shape.skip_softmax %}
        append_values(p, s, tile, values_in(stage));
  {% endif %}
        sync_workers();
      }
{% endif %}
{% if tiling.row_warps > 1 and not tiling.splits_keys and not shape.skip_softmax %}
      if (!has_rows) continue;
{% endif %}
      Scores scores = multiply_keys(queries, keys_in(stage));
      make_logits(p, s, tile, rows, scores);
{% if shape.skip_softmax %}
      if (!skipper.matters(s, scores){{ " && !appends" if shape.append }}) continue;
      values.copy_values(p, {}, stage);
      commit_copies();
{% endif %}
      softmax.exponentiate(rows, scores).apply(output);
{% if shape.skip_softmax %}
      await_copies<0>();
      sync_workers();
  {% if shape.append %}
      if (appends) {
        append_values(p, s, tile, values_in(stage));
        sync_workers();
      }
  {% endif %}
{% endif %}
      add_values(output, pack_weights(scores), values_in(stage));
    }
    finish_piece(p, s, piece, rows, softmax, output{{ ", keys_in(stage)" if tiling.token_warps > 1 }});
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, {{ tiling.blocks_per_sm }})
{{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
{% if shape.stores_first %}
  if (p.tokens_to_store) return store_new_tokens(p);
{% endif %}
{% if tiling.merges_apart %}
  if (p.merging) return merge_noted(p);
  clear_notes(p);
{% endif %}
  const Survey survey = survey_requests(p);
  Cursor cursor = find_share(p, survey);
  if (warp() > 0) fill_idle_rows(p, survey.requests, warp() - 1, WARPS - 1);
  while (true) {
    if (warp() == 0) list_segments(p, cursor);
    sync_workers();
    if (shared().listed) attend_listed(p);
    cursor = shared().cursor;
    if (is_done(cursor)) return;
    sync_workers();
  }
}
