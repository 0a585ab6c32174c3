{# Lays out tensor memory. xqajit/ops/attention/families/tcgen05.py sizes it. #}
// Scores leave for registers as soon as they are ready, so two softmax groups can take turns at one buffer.
constexpr int SCORE_BUFFERS = {{ tiling.score_buffers }}, TENSOR_COLUMNS = {{ tiling.allocated_columns }};
constexpr int FIRST_SCORES = SOFTMAX_GROUPS * OWN_COLUMNS, FIRST_WEIGHTS = FIRST_SCORES + SCORE_BUFFERS * TILE;
constexpr int FIRST_QUERIES = FIRST_WEIGHTS + SOFTMAX_GROUPS * TILE / 2;
static_assert(FIRST_QUERIES{{ " + 4 * QUERY_CHUNKS" if tiling.holds_queries }} <= TENSOR_COLUMNS, "the block allocates less");

INLINE u32 score_buffer(u32 group) { return group % SCORE_BUFFERS; }
INLINE u32 output_column(u32 group) { return group * OWN_COLUMNS; }
INLINE u32 scores_column(u32 group) { return FIRST_SCORES + score_buffer(group) * TILE; }
INLINE u32 weights_column(u32 group) { return FIRST_WEIGHTS + group * TILE / 2; }

// A product of 64 rows takes half of each warp's lanes. The other half has the second part of the output's columns,
// and a copy of the weights, since those must lie in the lanes of their product.
INLINE u32 lanes_of_part(int part) { return part * WARP_ROWS * TENSOR_LANE; }

// A softmax group without rows skips the segment.
INLINE u32 softmax_groups_of(const Segment& s) { return SOFTMAX_GROUPS > 1 && rows_of(s) > SOFTMAX_GROUP_ROWS ? 2 : 1; }
