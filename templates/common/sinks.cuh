{# Reads the block Sinks. Needs numbers.cuh. #}
INLINE float given_sink(const Params& p, int head) {
  enum { FLOAT32, FLOAT16, BFLOAT16 };
  if (!p.sinks) return -INF;
  if (p.sinks_type == FLOAT32) return static_cast<const float*>(p.sinks)[head];
  const u16 bits = static_cast<const u16*>(p.sinks)[head];
  return p.sinks_type == BFLOAT16 ? __uint_as_float(u32(bits) << 16) : to_float(f16{bits});
}

// A sink is a logit that joins a head's softmax and has no value. It is never +inf, which as a log-sum-exp marks an empty row.
INLINE float sink_of(const Params& p, int head) {
  const float sink = given_sink(p, head);
  return sink == INF ? LARGEST_FLOAT : sink;
}
