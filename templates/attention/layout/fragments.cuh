{# Says which thread holds which accumulator in registers. Other files speak only of a thread's own rows, tokens and
   columns. #}
// The tensor cores lay 16 rows by 8 columns out in four registers a thread. Four lanes share a row.
constexpr int ROW_LANES = 4, OWN_ROWS = ROWS / (8 * ROW_WARPS);
constexpr int OWN_TOKENS = WARP_TOKENS / ROW_LANES, OWN_COLUMNS = WARP_COLUMNS / ROW_LANES;
static_assert(OWN_ROWS >= 1 && OWN_ROWS <= 2 * ROW_BLOCKS, "a thread has two rows of each 16");

{% include "tile/registers.cuh" %}

using Scores = Accumulator<ROW_BLOCKS, WARP_TOKENS>;

INLINE u32 row_warp() { return warp() % ROW_WARPS; }
INLINE u32 token_warp() { return warp() / ROW_WARPS % TOKEN_WARPS; }
INLINE u32 column_warp() { return warp() / (ROW_WARPS * TOKEN_WARPS) % COLUMN_WARPS; }
INLINE u32 first_warp_row() { return row_warp() * 16 * ROW_BLOCKS; }
INLINE u32 lane_in_row() { return lane() % ROW_LANES; }
INLINE bool leads_row_in_warp() { return lane_in_row() == 0; }
INLINE bool leads_row() { return column_warp() == 0 && leads_row_in_warp(); }  // Each token warp has one such thread for a row.

INLINE int own_row(int row) { return first_warp_row() + row * 8 + lane() / ROW_LANES; }
INLINE int token_step(int i) { return i / 2 * 8 + i % 2; }  // This counts from a thread's first token.
INLINE int own_token(int i) { return token_warp() * WARP_TOKENS + lane_in_row() * 2 + token_step(i); }

template <class Visit> INLINE void for_own_rows(Visit visit) {
#pragma unroll
  for (int row = 0; row < OWN_ROWS; ++row) visit(row);
}

{% if shape.mask_dtype %}
// Visits this thread's entries of a row of the mask. The row has `left` entries from `first` on.
template <class Visit> INLINE void for_own_entries(const MaskEntry* first, int left, MaskEntry beyond, Visit visit) {
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) visit(i, token_step(i) < left ? first[token_step(i)] : beyond);
}

{% endif %}
INLINE float lane_max(Scores& scores, int row) {
  float largest = scores.at(row, 0);
#pragma unroll
  for (int i = 1; i < OWN_TOKENS; ++i) largest = fmaxf(largest, scores.at(row, i));
  return largest;
}

// Replaces each score x by 2^(x scale − running_max), and adds those to `sum`.
INLINE void lane_exponentials(Scores& scores, int row, float scale, float running_max, float& sum) {
  float tile_sum = -0.f;  // Small weights that joined a large sum one by one would each be rounded away.
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) tile_sum += scores.at(row, i) = exp2_fast(fmaf(scores.at(row, i), scale, -running_max));
  sum += tile_sum;
}

// These two reduce over the lanes that share a row.
INLINE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 1));
  return fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 2));
}
INLINE float row_sum(float x) {
  x += __shfl_xor_sync(ALL_LANES, x, 1);
  return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

// A tile's softmax weights are the left operand of the product with the values.
using Weights = LeftOperand<Operand, ROW_BLOCKS, WARP_TOKENS>;
INLINE Weights pack_weights(Scores& scores) { return to_left<Operand, OWN_ROWS>(scores); }

// Widening a word in registers spreads its columns over SPREAD products, so that a thread has more neighbouring ones.
constexpr int SPREAD = 16 / HELD_BITS;

{% include "attention/layout/%s.cuh" % ("transposed_output" if tiling.transposes_output else "output") %}
