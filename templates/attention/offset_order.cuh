{# Checks the order of packed keys once for a block, so that no sequence compares its start with all earlier ones. #}
{% if shape.packed_keys and shape.append %}
// After a decrease, the new keys would land among an earlier sequence's.
INLINE bool starts_too_early(const Params& p, int sequence) {
  u32 highest = 0;
#pragma unroll 1
  for (int earlier = sequence < shared().rising_offsets ? sequence : 0; earlier < sequence; ++earlier)
    highest = max(highest, (u32)p.kv_offsets[earlier]);
  return highest > p.kv_offsets[sequence];
}

// The whole block calls this before it reads a request. It counts the starts that come before the first decrease.
INLINE void count_rising_offsets(const Params& p) {
  if (thread() == 0) shared().rising_offsets = 0x7fffffff;
  __syncthreads();
#pragma unroll 1
  for (int index = 1 + thread(); index < p.ordered_starts; index += THREADS)
    if (u32(p.kv_offsets[index]) < u32(p.kv_offsets[index - 1])) atomicMin(&shared().rising_offsets, index);
  __syncthreads();
}
{% else %}
INLINE bool starts_too_early(const Params&, int) { return false; }
INLINE void count_rising_offsets(const Params&) {}
{% endif %}
