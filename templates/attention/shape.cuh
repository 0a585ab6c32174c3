{# Defines the kernel's types and sizes. #}
using Query = {{ shape.q_dtype | cuda }};
using Stored = {{ shape.cache.element | cuda }};
using Operand = {{ shape.cache.operand | cuda }};  // The tensor cores multiply this type.
using KeyOperand = {{ "Stored" if tiling.multiplies_in_fp8 else "Operand" }};  // In q·k they multiply this one.
using Held = {{ "Operand" if tiling.widens_tiles else "Stored" }};  // A tile in shared memory holds this type.
using Out = {{ shape.out_dtype | cuda }};
using CacheByte = {{ "u8" if shape.append else "const u8" }};
{% if shape.append %}
using NewElement = {{ shape.new_dtype | cuda }};
{% endif %}
{% if shape.mask_dtype %}
using MaskEntry = {{ "u8" if shape.mask_dtype == "bool" else shape.mask_dtype | cuda }};
{% endif %}

constexpr int STORED_BITS = {{ shape.cache.bits }}, HELD_BITS = {{ tiling.held_bits }};
constexpr int KEY_SIZE = {{ shape.key_size }}, VALUE_SIZE = {{ shape.value_size }};
constexpr int KV_HEADS = {{ shape.kv_heads }}, GQA_GROUP = {{ shape.group }}, Q_HEADS = KV_HEADS * GQA_GROUP;

// A row is one query head of one query. With GQA, a block takes ROWS rows of one KV head through tiles of TILE tokens.
constexpr int ROWS = {{ tiling.rows }}, TILE = {{ tiling.tile_tokens }}, STAGES = {{ tiling.stages }};
constexpr int ROW_WARPS = {{ tiling.row_warps }}, TOKEN_WARPS = {{ tiling.token_warps }};
constexpr int COLUMN_WARPS = {{ tiling.column_warps }};
constexpr int WARPS = ROW_WARPS * TOKEN_WARPS * COLUMN_WARPS, WORKERS = 32 * WARPS, THREADS = {{ threads }};
constexpr int ROW_BLOCKS = {{ tiling.row_blocks }}, WARP_TOKENS = TILE / TOKEN_WARPS;
constexpr int WARP_COLUMNS = {{ tiling.warp_columns }};
constexpr int KEY_PADDED = {{ tiling.key_padded }};
{% if not shape.values_in_keys %}
[[maybe_unused]] constexpr int VALUE_PADDED = COLUMN_WARPS * WARP_COLUMNS;
{% endif %}

static_assert(KEY_SIZE % 8 == 0 && VALUE_SIZE % 8 == 0, "heads are copied and stored 8 elements at a time");
static_assert((TILE & TILE - 1) == 0, "a mask finds a token's tile");
static_assert(KEY_PADDED >= KEY_SIZE && KEY_PADDED % 16 == 0 && WARP_TOKENS % 16 == 0, "a product takes 16 at a time");
static_assert(ROW_WARPS * 16 * ROW_BLOCKS >= ROWS && COLUMN_WARPS * WARP_COLUMNS >= VALUE_SIZE, "warps cover the output");
static_assert(STAGES >= 2, "one stage fills while another is read");

{{ params }}
