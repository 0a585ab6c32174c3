{# In a warp-specialised kernel, the warpgroup after the workers is the producer, which fills the ring of stages. The
   family says who patches a tile, by defining PATCHING_THREADS, patching_thread() and sync_patching_threads(). #}
INLINE u32 warpgroup() { return uniform(thread() / WARPGROUP); }

// All warps meet when a list of segments is ready, and again when it is spent.
INLINE void sync_list() { barrier<LIST_BARRIER, THREADS>(); }

// The warps that are no workers follow the workers' lists of segments with this loop.
template <class Serve> INLINE void for_each_list(Serve serve) {
  while (true) {
    sync_list();
    serve();
    if (is_done(shared().cursor)) return;
    sync_list();
  }
}

{% include "attention/pipeline/ring.cuh" %}

{% if tiling.gathers %}
{% include "attention/pipeline/gathering_producer.cuh" %}
{% else %}
{% include "attention/pipeline/tma_producer.cuh" %}

{% include "attention/pipeline/%s.cuh" % ("widening" if tiling.widens_boxes else "patch") %}
{% endif %}

// `consumers` threads arrive when a part of a stage is spent.
INLINE void set_up_ring(u32 consumers) {
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
{% for part, held in tiling.stage_parts.items() %}
    shared().{{ part }}full[stage].init({{ "WIDENING_WARPS" if held.is_widened else "PRODUCER_ARRIVALS" }}), shared().{{ part }}empty[stage].init(consumers{{ " + WIDENING_WARPS" if tiling.has_value_buffer and not held.of_values }});
  {% if held.lands_narrow %}
    shared().{{ part }}landed[stage].init(PRODUCER_ARRIVALS);
  {% endif %}
{% endfor %}
  }
}
