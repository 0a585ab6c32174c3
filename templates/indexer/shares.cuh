{# In stream-K, all items lie end to end on a line of costs, and each block takes an equal share of it. An item is up to
   ITEM_QUERIES queries of a request. It costs KEY_COST and one more for each query, for each key that its last query sees,
   and for ITEM_KEYS more. #}
struct Item : Request {
  int query, count;  // The item has `count` of the request's queries, from `query` on.
  int visible;       // The last query sees this many keys.
  u64 start;         // The item starts here on the line of costs.

  INLINE u32 cost_of_key() const { return KEY_COST + count; }
  INLINE u64 cost() const { return u64(visible + ITEM_KEYS) * cost_of_key(); }
};

INLINE int last_item(const Request& r) { return u32(r.queries - 1) / ITEM_QUERIES; }

// Each item before this one is whole, and sees ITEM_QUERIES keys more than its predecessor.
INLINE u64 cost_before(const Request& r, u32 item) {
  const u64 keys = u64(item) * u32(r.length - r.queries + ITEM_KEYS) + u64(item) * (item + 1) / 2 * ITEM_QUERIES;
  return keys * (KEY_COST + ITEM_QUERIES);
}

INLINE Item item_of(const Request& r, int item, u64 request_start) {
  const int query = item * ITEM_QUERIES, count = min(ITEM_QUERIES, r.queries - query);
  return {r, query, count, r.length - r.queries + query + count, request_start + cost_before(r, item)};
}

INLINE u64 cost_of(const Request& r) {
  const Item last = item_of(r, last_item(r), 0);
  return r.live ? last.start + last.cost() : 0;
}

struct Share {
  u64 from, to, size;  // The line's last share may end early.
  int request, item;   // The block has come this far.
  u64 request_start;

  // Finds the next item that reaches into the share.
  INLINE bool next(const Params& p, Item& found) {
    for (; request_start < to; ++request, item = 0) {
      const Request r = read_request(p, request);
      const u64 end = request_start + cost_of(r);
      if (r.live && end > from && item <= last_item(r)) {
        for (int high = item || request_start >= from ? 0 : last_item(r); item < high;) {
          const int middle = (item + high + 1) / 2;
          if (request_start + cost_before(r, middle) <= from) item = middle;
          else high = middle - 1;
        }
        found = item_of(r, item++, request_start);
        return found.start < to;
      }
      request_start = end;
    }
    return false;
  }
};

struct Survey {
  int valid;      // This many requests come before the first bad offset.
  bool has_idle;  // One of the valid requests has queries, and is not live.
};

// This lies in shared memory. The share stays there between items, since the kernels have no registers to spare.
struct Findings {
  Share share;
  u64 costs[WARPS];
  int valid[WARPS];
};

// The whole block calls this. Each thread looks at a run of requests, and all blocks come to the same line.
INLINE Survey survey_requests(const Params& p, Findings& findings) {
  const int each = u32(p.requests + THREADS - 1) / THREADS, first = thread() * each;
  int valid = p.requests;
  bool has_idle = false;
  u64 cost = 0;
#pragma unroll 1
  for (int index = first; index < min(first + each, valid); ++index) {
    const Request r = read_request(p, index);
    if (!p.offsets || has_valid_offsets(p, index)) cost += cost_of(r), has_idle |= r.queries && !r.live;
    else valid = index;
  }
  valid = __reduce_min_sync(ALL_LANES, valid);
  if (first > valid) cost = 0;
  const u64 through = running_sum(cost);
  if (lane() == 31) findings.costs[warp()] = through, findings.valid[warp()] = valid;
  has_idle = __syncthreads_or(has_idle);

  if (thread() == 0 || first < p.requests) {  // The other warps would only compete with these for the schedulers.
    u64 start = through - cost, total = 0;
    valid = p.requests;
#pragma unroll 1
    for (int other = 0; other < WARPS && other * 32 * each < valid; ++other) {
      if (other == warp()) start += total;
      total += findings.costs[other], valid = min(valid, findings.valid[other]);
    }
    const u64 size = (total + gridDim.x - 1) / gridDim.x, from = blockIdx.x * size;
    if (from >= total ? thread() == 0 : first < valid && from - start < cost)
      findings.share = {from, from < total ? min(from + size, total) : 0, size, first, 0, start};
  }
  __syncthreads();
  return {__reduce_min_sync(ALL_LANES, findings.valid[lane() % WARPS]), has_idle};
}
