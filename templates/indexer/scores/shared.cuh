{# Lays out shared memory. xqajit/ops/indexer/tiling.py sizes it. #}
using QueryTile = Swizzled<PADDED_HEADS, SIZE * sizeof(Operand)>;  // It holds the heads of one query.
using KeyTile = Swizzled<WARP_KEYS, SIZE * sizeof(Stored)>;
{% if tiling.buffers %}
constexpr int WARPGROUPS = WARPS / 4, BUFFERS = {{ tiling.buffers }};  // Each warpgroup has this many in tensor memory.
{% endif %}

struct Shared {
  u8 queries[ITEM_QUERIES][QueryTile::BYTES];
  u8 keys[WARPS][KeyTile::BYTES];
  float weights[ITEM_QUERIES][PADDED_HEADS];
  Findings findings;
{% if tiling.buffers %}
  struct { Mbarrier empty, full; } buffers[WARPGROUPS * BUFFERS];
  u32 tensor_memory;
{% endif %}
};
static_assert(sizeof(Shared) <= {{ tiling.shared_bytes }}, "the launch asks for less");

extern __shared__ __align__(1024) u8 shared_bytes[];
INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_bytes); }
