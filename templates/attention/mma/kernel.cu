// This is {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}. It is persistent, and every warp both loads and multiplies.
{% for part in ["common/base", "common/numbers", "ptx/math", "ptx/memory", "ptx/sync", "ptx/grid_dependency", "ptx/cp_async"] %}
{% include part ~ ".cuh" %}

{% endfor %}
constexpr int SHARED_ALIGNMENT = 128;
INLINE void publish_operands() {}  // ldmatrix needs only the barrier that follows.

{% include "attention/common.cuh" %}
{% include "attention/loader.cuh" %}

{% include "attention/mma/speculative_load.cuh" %}

{% include "attention/mma/products.cuh" %}

{% set prefetches_slots = shape.tokens.scattered and not tiling.stages_queries %}
{% if prefetches_slots %}
{% include "attention/mma/prefetch_slots.cuh" %}

{% endif %}
{% if shape.skip_softmax %}
{% include "attention/mma/skip.cuh" %}

{% endif %}
{% if tiling.refill in ("after products", "in turns") %}
INLINE int stage_before(int stage) { return stage ? stage - 1 : STAGES - 1; }

{% endif %}
INLINE void attend_listed(const Params& p, SpeculativeLoad& speculative_load) {
  Loader loader(p);
{% if shape.has_table_rows %}
  prefetch_pages(p, shared().segments[0]);
{% elif prefetches_slots %}
  prefetch_first_slots(p);
{% endif %}
  EarlyQueries early;
{% if tiling.stages_queries %}
  early.load(p, shared().segments[0]);
{% endif %}
  // The first tile travels while q is prepared. The others come after, since an SM's loads stall once it has many.
  speculative_load.fill_first_stage(p, loader);
  int primed = 1;  // This many stages have had their first load.
{% if not tiling.stages_queries %}
  // This q is half as large as a tile. So it follows the first, and the second travels while it is converted.
  early.load(p, shared().segments[0]);
  if (STAGES > 2) loader.fill(p, primed++);
{% endif %}
  int stage = STAGES - 1;  // This stage was read last.

  for_each_split([&](const Segment& s, Split split) {
    const auto load_next_queries = [&] {
      if (const Segment* next = segment_after(s, split)) early.load(p, *next);
    };
{% if prefetches_slots %}
    if (const Segment* next = segment_after(s, split)) prefetch_next_slots(p, *next);
{% endif %}
    const Rows rows = prepare_rows(p, s, split, early);
{% if tiling.stages_queries %}
    load_next_queries();
{% endif %}
    const Queries queries{{ "(p, s, early)" if not tiling.stages_queries }};
#pragma unroll 1
    while (primed < STAGES - 1) loader.fill(p, primed++);
    Softmax softmax;
{% if tiling.scales_weights %}
    OutputUnits units;
{% endif %}
    Output output = {};
{% if shape.skip_softmax %}
    Skipper skipper(p, s);
{% elif tiling.row_warps > 1 and not tiling.divides_head_dim %}
    const bool has_rows = first_warp_row() < rows_of(s);
{% endif %}
#pragma unroll 1
    for (int index = split.begin; index < split.end; ++index{{ ", loader.fill(p, stage_before(stage))" if tiling.refill == "after products" }}) {
      const int next = stage == STAGES - 1 ? 0 : stage + 1;
{% if tiling.refill == "before wait" %}
      sync_workers();
      loader.fill(p, stage);
      await_copies<STAGES - 1>();
{% else %}
      await_copies<STAGES - 2>();
{% endif %}
      loader.widen(next);
      sync_workers();
{% if tiling.refill == "after wait" %}
      loader.fill(p, stage);
{% endif %}
      stage = next;
      const Tile tile = with_presence(tile_of(s, index), stage);
{% if tiling.refill == "in turns" %}
      const bool fills_first = warp() < WARPS / 2 || is_empty(tile);
      if (fills_first) loader.fill(p, stage_before(stage));
{% endif %}
      if (is_empty(tile)) continue;
{% if shape.skip_softmax %}
      Fetch values;
      values.aim(p, s, tile), values.look_up();
{% endif %}
      const bool appends = has_new_tokens(p, s, tile);
      if (appends) {
        append_keys(p, s, tile, keys_in(stage));
{% if not shape.skip_softmax %}
        append_values(p, s, tile, values_in(stage));
{% endif %}
        sync_workers();
      }
{% if tiling.row_warps > 1 and not tiling.divides_head_dim and not shape.skip_softmax %}
      if (!has_rows) continue;
{% endif %}
      Scores scores = multiply_keys(queries, keys_in(stage));
{% if tiling.refill == "in turns" %}
      if (!fills_first) loader.fill(p, stage_before(stage));
{% endif %}
      make_logits(p, s, tile, rows, scores);
{% if shape.skip_softmax %}
      if (!skipper.matters(s, scores) && !appends) continue;
      values.copy_values(p, {}, stage);
      commit_copies();
{% endif %}
      const Correction correction = softmax.exponentiate(rows, scores);
      {{ "units.scale_weights(scores, keys_in(stage), correction)" if tiling.scales_weights else "correction" }}.apply(output);
{% if shape.skip_softmax %}
      await_copies<0>();
      sync_workers();
      if (appends) {
        append_values(p, s, tile, values_in(stage));
        sync_workers();
      }
{% endif %}
      add_values(output, scores, values_in(stage));
    }
{% if not tiling.stages_queries %}
    load_next_queries();
{% endif %}
{% if tiling.scales_weights %}
    units.restore(output);
{% endif %}
    finish_split(p, s, split, rows, softmax, output{{ ", keys_in(stage)" if tiling.token_warps > 1 }});
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, {{ tiling.blocks_per_sm }})
{{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  if (is_storing_launch(p)) return store_new_tokens(p);
{% if tiling.separate_merge_launch %}
  if (p.merging) return merge_saved_segments(p);
  clear_saved_segments(p);
{% endif %}
  SpeculativeLoad speculative_load;
  Cursor cursor;
  prefetch_bookkeeping(p);
  // The compiler works the main loop's constants out before the outermost loop. With the survey inside that loop, it
  // does so while the lengths are on their way.
#pragma unroll 1
  for (u32 is_first = unhoisted(true);; is_first = unhoisted(false)) {
    if (is_first) {
      const Survey survey = survey_requests(p{{ ", [&] { speculative_load.start(p); }" if tiling.loads_speculatively }});
{% if shape.tokens.ragged and not tiling.tiled %}
      if (!survey.items & p.served_from > 1) break;  // A middle tier often has no request, and the first has filled the idle rows.
{% endif %}
      cursor = find_share(p, survey);
{% if tiling.widens_fragments and not tiling.has_fp8_mma %}
      // Widening by bit operations leaves no register for what the compiler would work out for this call ahead of the loop.
      if (warp() > 0) fill_idle_rows(p, survey.requests, warp() - 1, unhoisted(WARPS - 1));
{% else %}
      if (warp() > 0) fill_idle_rows(p, survey.requests, warp() - 1, WARPS - 1);
{% endif %}
    }
    if (warp() == 0) list_segments(p, cursor);
    sync_workers();
    if (shared().listed) attend_listed(p, speculative_load);
    cursor = shared().cursor;
    if (is_done(cursor)) break;
    sync_workers();
  }
{% if shape.has_table_rows %}
  commit_copies(), await_copies<0>();  // An idle block's prefetches may be on their way, which the emulator cannot see.
{% endif %}
}
