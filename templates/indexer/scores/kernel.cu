{# This is the kernel of index_scores. Keys are the products' rows and heads their columns, so the sum over heads stays
   within four lanes. #}
{% include "indexer/prelude.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "ptx/math.cuh" %}

{% include "ptx/cp_async.cuh" %}

{% for part in ["shared", "registers", "moves"] %}
{% include "tile/%s.cuh" % part %}

{% endfor %}
{% include "indexer/scores/shape.cuh" %}

{{ params }}

{% include "indexer/requests.cuh" %}

{% include "indexer/shares.cuh" %}

{% include "indexer/scores/shared.cuh" %}

{% include "indexer/scores/keys.cuh" %}

{% include "indexer/scores/%s.cuh" % tiling.family %}

{% include "indexer/scores/queries.cuh" %}

// The scores of padding are unused memory.
INLINE void fill_row(const Params& p, const Request& r, int query, bool is_bad) {
  float* row = p.out + row_offset(p.out_strides, r, query);
#pragma unroll 1
  for (int token = thread(); is_bad && token < p.capacity; token += THREADS) row[token] = NOT_A_NUMBER;
}

{% include "indexer/idle_rows.cuh" %}

// Returns the weighted sum over one query's heads, for the lane's own key.
INLINE float score(const Keys& keys, int query) {
  float sums[4] = {};  // A lane sums for every eighth key.
#pragma unroll 1
  for (int first = 0; first < PADDED_HEADS; first += STRIP) {
    Products products;
    multiply(products, keys, {shared_address(shared().queries[query]) + first * QueryTile::PANEL_ROW_BYTES});
#pragma unroll
    for (int n = 0; n < STRIP / 8; n += 2) {
      const float4 four = reinterpret_cast<const float4*>(shared().weights[query] + first + 8 * n)[threadIdx.x % 4];
      const float weights[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int key = i % 4, head = i / 4;
{% if spec.num_q_heads < tiling.padded_heads and not spec.is_packed %}
        // A 16-bit key may be infinite, which the zeros that pad the heads would turn into NaN.
        if (first + 8 * (n + head / 2) + threadIdx.x % 4 * 2 + head % 2 >= HEADS) continue;
{% endif %}
        sums[key] += weights[head] * max_or_nan(products.x[key / 2][n + head / 2][key % 2 * 2 + head % 2], 0.f);
      }
    }
  }
  // Each exchange halves the keys that a lane holds.
  const bool odd = threadIdx.x & 1, upper = threadIdx.x & 2;
  const float low = (odd ? sums[1] : sums[0]) + __shfl_xor_sync(ALL_LANES, odd ? sums[0] : sums[1], 1);
  const float high = (odd ? sums[3] : sums[2]) + __shfl_xor_sync(ALL_LANES, odd ? sums[2] : sums[3], 1);
  return (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, 2);
}

// Returns the first key of the item's first tile that starts at or after this position on the line of costs.
INLINE int key_at(const Item& item, u64 position) {
  const u64 cost = min(max(position, item.start) - item.start, item.cost());
  const u32 tiles = (u32((cost + TILE - 1) / TILE) + item.cost_of_key() - 1) / item.cost_of_key();
  return min(tiles * TILE, item.visible);
}

// The whole block calls this. Its warpgroups take the tiles in turn, and do not wait for one another.
INLINE void score_keys(const Params& p, const Share& share, const Item& item, int begin, int end) {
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
    const int token = first + own_key();
    float* to = out + token;
#pragma unroll 1
    for (int query = 0; query < item.count; ++query, to += p.out_strides[1])
      if (const float sum = score(keys, query); token <= first_position + query) *to = scale * sum;
  }
}

// The whole block calls this. A block tests only the pages that it reads, so the last block to end invalidates their sequences.
INLINE void invalidate_sequences_with_bad_pages(const Params& p, int requests) {
  const u32 last = gridDim.x - 1;
  __syncthreads();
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
  const Survey survey = survey_requests(p, shared().findings);
  admit_next_kernel();
  if (thread() == 0) p.met_bad_page[blockIdx.x] = false;
  fill_idle_rows(p, survey);
  Share share = shared().findings.share;
#pragma unroll 1
  for (Item item; share.next(p, item);) {
    const int begin = key_at(item, share.from), end = key_at(item, share.to);
    if (begin == end) continue;
    score_keys(p, share, item, begin, end);
    share = shared().findings.share;
  }
  invalidate_sequences_with_bad_pages(p, survey.valid);
}
