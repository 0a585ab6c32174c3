{% from "common/indices.cuh" import index_at %}
// Offsets are device data and may be anything. A sequence runs only if its rows lie in the array and after those of
// all earlier ones, so no two claim a row. Whole warps call the functions that search.
struct Span { i64 begin, end; };

INLINE i64 offset_at(const Params& p, int index) { return {{ index_at("offsets", "index") }}; }

// Empty unless it lies in the array.
INLINE Span span_of(const Params& p, int sequence) {
  const i64 begin = offset_at(p, sequence), end = offset_at(p, sequence + 1);
  return 0 <= begin && begin < end && end <= p.tokens ? Span{begin, end} : Span{};
}

INLINE int warp_max(int x) {
  #pragma unroll
  for (int distance = 16; distance; distance /= 2) x = max(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// The first row that the sequences before this one leave free.
INLINE int first_free_row(const Params& p, int sequence) {
  int row = 0;
  for (int earlier = threadIdx.x % 32; earlier < sequence; earlier += 32) row = max(row, (int)span_of(p, earlier).end);
  return warp_max(row);
}

// The result for a row of no running sequence: zero if it is padding.
INLINE float filler(const Params& p, i64 row) {
  const i64 first = offset_at(p, 0), last = offset_at(p, p.sequences);
  return (row < first && first <= p.tokens) || (row >= last && last >= 0) ? 0.f : NOT_A_NUMBER;
}
