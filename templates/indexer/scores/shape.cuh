{# Types and sizes. xqajit/ops/indexer/tiling.py chooses them. #}
using Query = {{ spec.dtype | cuda }};
using Stored = {{ spec.kv_dtype | cuda }};
using Operand = {{ tiling.operand | cuda }};

constexpr int HEADS = {{ spec.num_q_heads }}, PADDED_HEADS = {{ tiling.padded_heads }}, SIZE = {{ spec.head_size }}, PAGE = {{ spec.page_size }};
constexpr int STRIP = {{ tiling.strip }};  // the heads of one product
constexpr int WARP_KEYS = 32, TILE = 4 * WARP_KEYS;
constexpr int TOGETHER = {{ "TILE" if tiling.family == "wgmma" else "WARP_KEYS" }};  // the keys whose warps multiply together
constexpr int ITEM_QUERIES = {{ tiling.queries }}, ITEM_KEYS = {{ tiling.item_keys }}, KEY_COST = {{ tiling.key_cost }};
