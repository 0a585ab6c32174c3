{# Fills the rows that no item covers. The kernel defines fill_row, which a whole block calls for one of them. #}
{% include "batch/idle_rows.cuh" %}

// The blocks divide a request's rows among themselves. A request of length 0 is padding, and any other is bad data.
INLINE void fill_rows(const Params& p, const Request& r, u32 first, u32 step) {
#pragma unroll 1
  for (u32 query = first; query < r.queries; query += step) fill_row(p, r, query, r.length != 0);
}

// The whole block calls this.
INLINE void fill_idle_rows(const Params& p, const Survey& survey) {
  if (survey.has_idle) {
    const u32 parts = max(1, gridDim.x / max(survey.valid, 1));
#pragma unroll 1
    for (u32 i = blockIdx.x; i < survey.valid * parts; i += gridDim.x)
      if (const Request r = read_request(p, i / parts); !r.live) fill_rows(p, r, i % parts, parts);
  }
  if (!p.offsets) return;
  const OwnedRows owned(p, survey.valid);
  const int begin = owned.begin, end = owned.end;
  const bool lost = owned.lost_a_request(p, [&](int request) { return p.seq_lens[request]; });
  fill_rows(p, {0, 0, begin, 0}, blockIdx.x, gridDim.x);
  fill_rows(p, {0, end, p.total_rows - end, lost}, blockIdx.x, gridDim.x);
}
