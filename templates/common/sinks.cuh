{# Reads the block Sinks. Needs numbers.cuh. #}
{% from "common/any_float.cuh" import return_any_float %}
INLINE float given_sink(const Params& p, int head) {
  if (!p.sinks) return -INF;
{{ return_any_float("p.sinks", "p.sinks_type", "head") }}
}

// A sink is a logit that joins a head's softmax and has no value. It is never +inf, which as a log-sum-exp marks an empty row.
INLINE float sink_of(const Params& p, int head) {
  const float sink = given_sink(p, head);
  return sink == INF ? LARGEST_FLOAT : sink;
}
