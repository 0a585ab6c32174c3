{# This is the kernel of index_scores. Keys are the products' rows and heads their columns, so the sum over heads stays
   within a few lanes. #}
{% include "indexer/prelude.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "ptx/math.cuh" %}

{% include "ptx/cp_async.cuh" %}

{% include "ptx/mbarrier.cuh" %}

{% for part in ["shared", "registers", "moves"] %}
{% include "tile/%s.cuh" % part %}

{% endfor %}
{% include "indexer/scores/shape.cuh" %}

{{ params }}

{% include "indexer/requests.cuh" %}

{% include "indexer/shares.cuh" %}

{% include "indexer/scores/shared.cuh" %}

{% include "indexer/scores/keys.cuh" %}

// A Scorer takes a warp's keys in `begin`. `score` then gives each query's weighted sum over heads in turn, for the lane's own
// key. The whole block calls `set_up` before a barrier, and `finish`, which is one.
{% include "indexer/scores/%s.cuh" % tiling.layout %}

{% include "indexer/scores/queries.cuh" %}

// The scores of padding are unused memory.
INLINE void fill_row(const Params& p, const Request& r, int query, bool is_bad) {
  float* row = p.out + row_offset(p.out_strides, r, query);
#pragma unroll 1
  for (int token = thread(); is_bad && token < p.capacity; token += THREADS) row[token] = NOT_A_NUMBER;
}

{% include "indexer/idle_rows.cuh" %}

// Returns the first key of the item's first tile that starts at or after this position on the line of costs.
INLINE int key_at(const Item& item, u64 position) {
  const u64 cost = min(max(position, item.start) - item.start, item.cost());
  const u32 tiles = (u32((cost + TILE - 1) / TILE) + item.cost_of_key() - 1) / item.cost_of_key();
  return min(tiles * TILE, item.visible);
}

// The whole block calls this. Its warpgroups take the tiles in turn, and do not wait for one another.
INLINE void score_keys(const Params& p, const Share& share, const Item& item, int begin, int end, Scorer& scorer) {
  int first = begin + warp() * WARP_KEYS;
  Loader loader(p, item, first, end);
  loader.copy(p, first);
  const bool has_bad = has_bad_page(p, pages_of(p, item), begin / PAGE, (end + PAGE - 1) / PAGE);
  __syncthreads();  // The previous item's queries have now been read.
  if (thread() == 0) shared().findings.share = share;
  stage_queries(p, item);
  if (__syncthreads_or(has_bad) && thread() == 0) p.met_bad_page[blockIdx.x] = true;

  float* const out = p.out + row_offset(p.out_strides, item, item.query);
  const int first_position = item.visible - item.count;
#pragma unroll 1
  for (; loader.has_work(first); first += WARPS * WARP_KEYS) {
    const float scale = loader.scale < 0 ? NOT_A_NUMBER : WIDENING_LOSS * loader.scale;  // The scale is applied after the max.
    const Keys keys = take_keys();
    loader.copy(p, first + WARPS * WARP_KEYS);
    scorer.begin(keys, item.count);
    const int token = first + own_key();
    float* to = out + token;
#pragma unroll 1
    for (int query = 0; query < item.count; ++query, to += p.out_strides[1])
      if (const float sum = scorer.score(query); token <= first_position + query) *to = scale * sum;
  }
}

// The whole block calls this, after a barrier. A block tests only the pages that it reads, so the last block to end
// invalidates their sequences.
INLINE void invalidate_sequences_with_bad_pages(const Params& p, int requests) {
  const u32 last = gridDim.x - 1;
  if (!__syncthreads_or(thread() == 0 && count_arrival(p.arrivals, last) == last)) return;
  bool met_one = false;
#pragma unroll 1
  for (u32 block = thread(); block <= last; block += THREADS) met_one |= p.met_bad_page[block];
  if (!__syncthreads_or(met_one)) return;
#pragma unroll 1
  for (int index = 0; index < requests; ++index) {
    const Request r = read_request(p, index);
    if (r.live && __syncthreads_or(has_bad_page(p, pages_of(p, r), 0, (r.length + PAGE - 1) / PAGE))) fill_rows(p, r, 0, 1);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  Scorer::set_up();  // Tensor memory is taken after the previous kernel has freed it, and before the next one can take it.
  const Survey survey = survey_requests(p, shared().findings);
  admit_next_kernel();
  if (thread() == 0) p.met_bad_page[blockIdx.x] = false;
  fill_idle_rows(p, survey);
  Scorer scorer;
  Share share = shared().findings.share;
#pragma unroll 1
  for (Item item; share.next(p, item);) {
    const int begin = key_at(item, share.from), end = key_at(item, share.to);
    if (begin == end) continue;
    score_keys(p, share, item, begin, end, scorer);
    share = shared().findings.share;
  }
  scorer.finish();
  invalidate_sequences_with_bad_pages(p, survey.valid);
}
