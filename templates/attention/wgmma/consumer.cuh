{# The workers are the consumers, and loop over the tiles that the producer brings. #}
{% include "attention/wgmma/%s.cuh" % ("stages" if not tiling.halves_stages else "halved_values" if tiling.has_value_buffer else "halved_stages") %}

{% include "attention/wgmma/%s.cuh" % ("pipelined" if tiling.is_pipelined else "serial") %}

{% if tiling.row_warps > 4 %}
// A warpgroup without rows leaves the tensor cores to the other.
INLINE void pass_split(const Params& p, const Segment& s, Split split, u32 group, Ring& ring) {
  {% if tiling.is_pipelined %}
  start_next_queries(p, s, split);
  {% endif %}
#pragma unroll 1
  for (int index = split.begin; index < split.end; ++index, ring.advance()) {
    shared().{{ tiling.stage_parts | last }}full[ring.stage].wait(ring.parity);
    pass_stage(group, ring);
  }
}

{% endif %}
INLINE void consume_listed(const Params& p, u32 group, Ring& ring) {
  start_first_queries(p);
  for_each_split([&](const Segment& s, Split split) {
    const Rows rows = prepare_rows(p, s, split);
    Softmax softmax;
    Output output = {};
{% if tiling.row_warps > 4 %}
    if (uniform(group * WARPGROUP_ROWS >= rows_of(s))) pass_split(p, s, split, group, ring);
    else attend_split(p, s, split, rows, group, ring, softmax, output);
{% else %}
    attend_split(p, s, split, rows, group, ring, softmax, output);
{% endif %}
    finish_split(p, s, split, rows, softmax, output);
  });
}
