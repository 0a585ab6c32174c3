{# Lays out shared memory. xqajit/ops/indexer/tiling.py sizes it. #}
using QueryTile = Swizzled<PADDED_HEADS, SIZE * sizeof(Operand)>;  // It holds the heads of one query.
using KeyTile = Swizzled<WARP_KEYS, SIZE * sizeof(Stored)>;

struct Shared {
  u8 queries[ITEM_QUERIES][QueryTile::BYTES];
  u8 keys[WARPS][KeyTile::BYTES];
  float weights[ITEM_QUERIES][PADDED_HEADS];
  Findings findings;
};
static_assert(sizeof(Shared) <= {{ tiling.shared_bytes }}, "the launch asks for less");

extern __shared__ __align__(1024) u8 shared_bytes[];
INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_bytes); }
