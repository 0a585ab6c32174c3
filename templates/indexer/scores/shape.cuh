{# Defines the kernel's types and sizes, which xqajit/ops/indexer/tiling.py chooses. #}
using Query = {{ spec.dtype | cuda }};
using Stored = {{ spec.kv_dtype | cuda }};
using Operand = {{ tiling.operand | cuda }};

constexpr int HEADS = {{ spec.num_q_heads }}, PADDED_HEADS = {{ tiling.padded_heads }}, SIZE = {{ spec.head_size }}, PAGE = {{ spec.page_size }};
constexpr int STRIP = {{ tiling.strip }};  // One product takes this many heads.
constexpr int WARP_KEYS = 32, TILE = 4 * WARP_KEYS;
constexpr int TOGETHER = {{ "WARP_KEYS" if tiling.family == "mma" else "TILE" }};  // The warps of this many keys multiply together.
constexpr int ITEM_QUERIES = {{ tiling.queries }}, ITEM_KEYS = {{ tiling.item_keys }}, KEY_COST = {{ tiling.key_cost }};

// A 16-bit key may be infinite, which the zeros that pad the heads would turn into NaN.
INLINE bool is_skipped(u32 head) { return HEADS < PADDED_HEADS && sizeof(Stored) == 2 && head >= HEADS; }
