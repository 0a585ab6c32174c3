{# On mma.sync and wgmma, keys and products stay in registers, and four lanes share a key's sum over heads. #}
using Products = Accumulator<WARP_KEYS / 16, STRIP>;

{% include "indexer/scores/%s.cuh" % tiling.family %}

INLINE int own_key() { return lane() % 4 * 8 + lane() / 4; }
INLINE int lane_of(int key) { return key % 8 * 4 + key / 8; }

// Of each 16 weights, the four that a lane needs lie side by side.
INLINE u32 place_of_weight(u32 head) { return head / 16 * 16 + head % 8 / 2 * 4 + head / 8 % 2 * 2 + head % 2; }

// Returns the weighted sum over one query's heads, for the lane's own key.
INLINE float sum_over_heads(const Keys& keys, int query) {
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
        if (is_skipped(first + 8 * (n + head / 2) + threadIdx.x % 4 * 2 + head % 2)) continue;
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

struct Scorer {
  Keys keys;

  static INLINE void set_up() {}
  INLINE void begin(const Keys& taken, int) { keys = taken; }
  INLINE float score(int query) { return sum_over_heads(keys, query); }
  INLINE void finish() { __syncthreads(); }
};
