// This is {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}. It is persistent and warp-specialised.
{% for part in ["common/base", "common/numbers", "ptx/math", "ptx/memory", "ptx/sync", "ptx/grid_dependency", "ptx/cp_async", "ptx/mbarrier", "ptx/tma", "ptx/warpgroup"] %}
{% include part ~ ".cuh" %}

{% endfor %}
constexpr int SHARED_ALIGNMENT = 1024;  // The swizzle repeats after this many bytes.
INLINE void publish_operands() { fence_async_proxy(); }

{% include "attention/common.cuh" %}
static_assert(WORKERS % WARPGROUP == 0 && THREADS == WORKERS + WARPGROUP, "the last warpgroup is the producer");
static_assert(TOKEN_WARPS == 1 && ROW_BLOCKS == 1 && PANEL == 8, "a warpgroup takes 64 rows through a whole tile");

// The first warpgroup zeroes a tile's out-of-range tokens. The second reads the values after a turn, a handover or a barrier.
constexpr int PATCHING_THREADS = WARPGROUP;
INLINE u32 patching_thread() { return thread(); }
INLINE void sync_patching_threads() { barrier<FIRST_WARPGROUP_BARRIER, WARPGROUP>(); }

{% include "attention/pipeline/producer.cuh" %}

{% include "attention/wgmma/products.cuh" %}

{% include "attention/wgmma/consumer.cuh" %}

{% set maps = tiling.tensor_maps %}
extern "C" __global__ void __launch_bounds__(THREADS, 1)
{{ entry }}(const __grid_constant__ Params p{% for map in maps %}, const __grid_constant__ TensorMap {{ map }}{% endfor %}) {
  if (is_storing_launch(p)) return await_previous_kernel(), store_new_tokens(p);
{% if tiling.separate_merge_launch %}
  if (p.merging) return await_previous_kernel(), merge_saved_segments(p);
{% endif %}
  if (thread() == WORKERS) {
{% for map in maps %}
    prefetch_map({{ map }});
{% endfor %}
    set_up_ring(WARPS{{ " / 2" if tiling.halves_stages }});
{% if tiling.shares_weights %}
    shared().weights_full.init(WARPGROUP), shared().weights_empty.init(WARPGROUP);
{% endif %}
{% if maps %}
    fence_async_proxy();  // TMA needs this. Its barriers are not in memory, so the emulator cannot see it.
{% endif %}
  }
  await_previous_kernel();
{% if tiling.separate_merge_launch %}
  clear_saved_segments(p);
{% endif %}
  prefetch_bookkeeping(p);
  const Survey survey = survey_requests(p);
  Cursor cursor = find_share(p, survey);
  Ring ring;
  if (warpgroup() == WORKERS / WARPGROUP) {
{% if tiling.reallocates_registers %}
    shed_registers<{{ tiling.producer_registers }}>();
{% endif %}
{% if tiling.widens_boxes %}
    if (is_widening_warp()) return for_each_list([&] { widen_listed(ring); });
{% endif %}
    for_each_list([&] { {{ "if (uniform(warp()) == WARPS) " if maps }}produce_listed(p, {% for map in maps %}{{ map }}, {% endfor %}ring); });
  } else {
{% if tiling.reallocates_registers %}
    claim_registers<{{ tiling.worker_registers }}>();
{% endif %}
    if (warp() > 0) fill_idle_rows(p, survey.requests, warp() - 1, WARPS - 1);
    while (true) {
      if (warp() == 0) list_segments(p, cursor);
      sync_list();
      consume_listed(p, warpgroup(), ring);
      cursor = shared().cursor;
      if (is_done(cursor)) return;
      sync_list();
    }
  }
}
