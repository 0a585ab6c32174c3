{# Reads a batch's lengths, offsets and pages. They are device data, and may be anything. #}
{% include "batch/offsets.cuh" %}

struct Request {
  int index, first_query, queries, length;
  bool live;  // A live request is neither padding nor bad data.
};

INLINE Request read_request(const Params& p, int index) {
  const int first = p.offsets ? offset_at(p, index) : 0, length = p.seq_lens[index];
  const int queries = p.offsets ? offset_at(p, index + 1) - first : p.max_queries;
  return {index, first, queries, length, queries > 0 && queries <= min(p.max_queries, length) && length <= p.capacity};
}

// Returns where a query's data lies in an array whose first two strides step over requests and queries.
INLINE i64 row_offset(const i64* strides, const Request& r, int query) {
  return r.index * strides[0] + (r.first_query + query) * strides[1];
}

INLINE const int* pages_of(const Params& p, const Request& r) { return p.page_table + r.index * p.table_stride; }
INLINE bool is_page(const Params& p, int page) { return u32(page) < p.pages; }

// Each thread of the block tests its part of these entries of the table.
INLINE bool has_bad_page(const Params& p, const int* pages, int first, int end) {
  u32 highest = 0;
#pragma unroll 4
  for (int entry = first + thread(); entry < end; entry += THREADS) highest = max(highest, u32(pages[entry]));
  return first < end && !is_page(p, highest);
}
