{# On tcgen05, each key has a lane of tensor memory, so a thread sums over heads alone. A warpgroup has columns of its own,
   for its keys and for BUFFERS products. One of its warps starts the next product as soon as a buffer has been read. #}
{% from "ptx/tcgen05_moves.cuh" import load, store_fragment %}
{% for part in ["ptx/pairs", "ptx/warpgroup", "ptx/tcgen05", "tile/tcgen05"] %}
{% include part ~ ".cuh" %}

{% endfor %}
{{ load("load_products", tiling.loaded_heads) }}
{{ store_fragment("store_keys") }}
constexpr int STRIPS = PADDED_HEADS / STRIP, LOADED_HEADS = {{ tiling.loaded_heads }};
constexpr int KEY_COLUMNS = 8 * Keys::STEPS, FIRST_KEYS = WARPGROUPS * BUFFERS * STRIP, TENSOR_COLUMNS = {{ tiling.tensor_columns }};
static_assert(FIRST_KEYS + WARPGROUPS * KEY_COLUMNS <= TENSOR_COLUMNS, "the block allocates less");

INLINE int own_key() { return lane(); }
INLINE int lane_of(int key) { return key; }
INLINE u32 place_of_weight(u32 head) { return head; }

// The first fence also shows the new barriers to the commits.
INLINE void publish_queries() { fence_async_proxy(); }

struct Scorer {
  const u32 own_warp = uniform(warp()), group = own_warp / 4, memory = uniform(shared().tensor_memory);
  const Descriptor<Operand, QueryTile> queries = TileView<Operand, QueryTile>{shared_address(shared().queries)};
  u32 turn = 0;  // The warpgroup has read this many products in all. It decides the next one's buffer and parity.
  u32 products;  // The present keys have one for each strip of each query.

  static INLINE void set_up() {
    if (warp() == 1) allocate_tensor_memory<TENSOR_COLUMNS>(shared().tensor_memory);
    if (thread() < WARPGROUPS * BUFFERS) shared().buffers[thread()].empty.init(WARPGROUP), shared().buffers[thread()].full.init(1);
  }

  INLINE u32 own_lanes() const { return own_warp % 4 * 32 * TENSOR_LANE; }
  INLINE u32 keys_address() const { return memory + FIRST_KEYS + group * KEY_COLUMNS; }
  INLINE u32 buffer_of(u32 its_turn) const { return group * BUFFERS + its_turn % BUFFERS; }
  static INLINE u32 parity_of(u32 its_turn) { return its_turn / BUFFERS % 2; }

  // Each thread calls this once it has stored its keys, and has read what the product's buffer held.
  INLINE void request(u32 product, u32 its_turn) const {
    const u32 buffer = buffer_of(its_turn);
    fence_before_sync();
    shared().buffers[buffer].empty.arrive();
    if (own_warp % 4 != group) return;  // So each warpgroup's issuing warp has another scheduler.
    shared().buffers[buffer].empty.wait(parity_of(its_turn));
    fence_after_sync();
    if (!is_elected()) return;
    start_abt(TensorTile<float, TILE, STRIP>{memory + buffer * STRIP}, TensorTile<Operand, TILE, SIZE>{keys_address()},
              queries.moved(product % STRIPS * STRIP, product / STRIPS * QueryTile::PANELS));
    commit_products(shared().buffers[buffer].full);
  }

  // The thread has waited for every product that read the previous keys.
  INLINE void begin(const Keys& keys, int count) {
#pragma unroll
    for (int step = 0; step < Keys::STEPS; ++step)
#pragma unroll
      for (int m = 0; m < WARP_KEYS / 16; ++m) store_keys(keys_address() + own_lanes() + 16 * m * TENSOR_LANE + 8 * step, keys.x[step][m]);
    await_tensor_stores();
    products = count * STRIPS;
#pragma unroll 1
    for (u32 product = 0; product < min(products, BUFFERS); ++product) request(product, turn + product);
  }

  INLINE float score(int query) {
    float2 sums[2] = {};
#pragma unroll 1
    for (u32 strip = 0; strip < STRIPS; ++strip, ++turn) {
      float x[STRIP];
      shared().buffers[buffer_of(turn)].full.wait(parity_of(turn));
      fence_after_sync();
#pragma unroll
      for (int head = 0; head < STRIP; head += LOADED_HEADS)
        load_products((float (&)[LOADED_HEADS])x[head], memory + own_lanes() + buffer_of(turn) * STRIP + head);
      await_tensor_loads();
      if (const u32 next = query * STRIPS + strip + BUFFERS; next < products) request(next, turn + BUFFERS);

      const auto active = [&](int head) { return is_skipped(strip * STRIP + head) ? 0.f : max_or_nan(x[head], 0.f); };
#pragma unroll
      for (int head = 0; head < STRIP; head += 4) {
        const float4 weights = reinterpret_cast<const float4&>(shared().weights[query][strip * STRIP + head]);
        sums[0] = multiply_add_pairs({weights.x, weights.y}, {active(head), active(head + 1)}, sums[0]);
        sums[1] = multiply_add_pairs({weights.z, weights.w}, {active(head + 2), active(head + 3)}, sums[1]);
      }
    }
    const float2 sum = add_pairs(sums[0], sums[1]);
    return sum.x + sum.y;
  }

  INLINE void finish() {
    fence_before_sync();
    __syncthreads();
    fence_after_sync();
    if (own_warp == 1) free_tensor_memory<TENSOR_COLUMNS>(memory);
  }
};
