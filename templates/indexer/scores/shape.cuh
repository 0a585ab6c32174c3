{# Defines the kernel's types and sizes, which xqajit/ops/indexer/tiling.py chooses. #}
using Query = {{ spec.dtype | cuda }};
using Stored = {{ spec.kv_dtype | cuda }};
using Operand = {{ tiling.operand | cuda }};

constexpr int HEADS = {{ spec.num_q_heads }}, PADDED_HEADS = {{ tiling.padded_heads }}, SIZE = {{ spec.head_size }}, PAGE = {{ spec.page_size }};
constexpr int STRIP = {{ tiling.strip }};  // One product takes this many heads.
constexpr int WARP_KEYS = 32, TILE = 4 * WARP_KEYS;
constexpr int TOGETHER = {{ "TILE" if tiling.family == "wgmma" else "WARP_KEYS" }};  // The warps of this many keys multiply together.
constexpr int ITEM_QUERIES = {{ tiling.queries }}, ITEM_KEYS = {{ tiling.item_keys }}, KEY_COST = {{ tiling.key_cost }};
