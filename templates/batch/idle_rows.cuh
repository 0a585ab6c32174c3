{# The one rule for the rows of a ragged batch that no valid request owns. Needs batch/offsets.cuh. #}
// The rows before the valid requests' are padding. Those after them are padding too, unless a request was lost to a bad
// offset: then they are bad data. Each op says what it writes for either; most write zeros and NaN.
struct OwnedRows {
  int valid;       // This many requests come before the first bad offset.
  bool has_start;  // The first offset lies within the array. Without that, no row is owned.
  Offset begin, end;

  INLINE OwnedRows(const Params& p, int valid)
      : valid(valid), has_start(offset_at(p, 0) <= p.total_rows),
        begin(has_start ? offset_at(p, 0) : 0), end(has_start ? offset_at(p, valid) : 0) {}

  // A whole warp calls this, in an op with lengths. A request of length 0 is padding whatever its offsets, and is no loss.
  template <class Length> INLINE bool lost_a_request(const Params& p, Length length_of) const {
    bool lost = false;
#pragma unroll 1
    for (int request = valid + threadIdx.x % 32; request < p.requests; request += 32) lost |= length_of(request) != 0;
    return __any_sync(ALL_LANES, lost);
  }

  // In an op without lengths nothing marks a request as padding, so any bad offset is a loss.
  INLINE bool lost_a_request(const Params& p) const { return valid < p.requests | !has_start; }
};
