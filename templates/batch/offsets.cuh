{# The one rule for which requests of a ragged batch count. It reads the block RaggedBatch of xqajit/ops/ragged.py.
   A kernel that also takes int64 offsets sets `wide_offsets` before it includes this file. #}
{% from "common/indices.cuh" import index_at %}
// Offsets are device data, and may be anything. Request i has the rows from offset i up to offset i + 1.
// Requests are valid up to the first whose offsets decrease or leave the array, so no row has two owners.
// Offsets are read as unsigned numbers, which puts a negative one beyond the array.
{% if wide_offsets is defined %}
using Offset = u64;
INLINE Offset offset_at(const Params& p, int index) { return {{ index_at("offsets", "index") }}; }
{% else %}
using Offset = u32;
INLINE Offset offset_at(const Params& p, int index) { return static_cast<const int*>(p.offsets)[index]; }
{% endif %}

INLINE bool is_valid_range(const Params& p, Offset first, Offset end) { return first <= end & end <= p.total_rows; }
INLINE bool has_valid_offsets(const Params& p, int request) {
  return is_valid_range(p, offset_at(p, request), offset_at(p, request + 1));
}

// A whole warp calls this, for a batch with offsets. A scheduler that reads every request anyway counts them itself.
INLINE int count_valid_requests(const Params& p) {
  int valid = p.requests;
#pragma unroll 1
  for (int request = threadIdx.x % 32; request < valid; request += 32)
    if (!has_valid_offsets(p, request)) valid = request;
  return __reduce_min_sync(ALL_LANES, valid);
}

// A whole warp calls this, for a row that one of the `valid` requests owns. Each round divides the candidates by 32.
INLINE int request_of_row(const Params& p, int valid, u32 row) {
  int request = 0;
#pragma unroll 1
  for (u32 step = 1u << (31 - __clz(valid)) / 5 * 5; step; step /= 32) {
    const u64 index = request + u64(threadIdx.x % 32) * step;
    request += (__popc(__ballot_sync(ALL_LANES, index < valid && offset_at(p, index) <= row)) - 1) * step;
  }
  return request;
}
