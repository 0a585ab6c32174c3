{# All of a prefill's work that needs no state, for all its chunks at once. It leaves a summary for each. #}
{% include "recurrent/summaries.cuh" %}

{% include "tile/mma.cuh" %}

{% include "recurrent/chunk_finder.cuh" %}

// A chunk's tokens make a lower triangle of squares, 16 tokens on a side. A warp has one row of them, and numbers them
// by their distance from the diagonal.
constexpr int SQUARES = CHUNK / 16;
static_assert(THREADS == 32 * SQUARES, "a warp has one row of squares");
using Square = Accumulator<1, 16>;

// The last row has the most work. Blocks deal the rows in different orders, so that an SM's schedulers share it.
INLINE u32 own_square() { return (warp() ^ blockIdx.x * 0x9e3779b9 >> 30) % SQUARES; }
INLINE int own_token(int row) { return 16 * own_square() + Square::row_of(row); }
INLINE int first_token_at(int distance) { return 16 * (own_square() - distance); }

template <class Visit> INLINE void for_own_squares(Visit visit) {
#pragma unroll
  for (int distance = 0; distance < SQUARES && distance <= own_square(); ++distance) visit(distance);
}

// Calls visit(row, i) for the arguments of Square::at.
template <class Visit> INLINE void for_elements(Visit visit) {
#pragma unroll
  for (int i = 0; i < 8; ++i) visit(i / 4, i % 4);
}

// The entries of a square's own columns, in an array that has one for each token.
struct ColumnValues {
  float at[4];

  INLINE ColumnValues(const float (&of_tokens)[CHUNK], int distance) {
    const float* own = of_tokens + first_token_at(distance) + Square::column_of(0);
    const float2 low = *(const float2*)own, high = *(const float2*)(own + 8);
    at[0] = low.x, at[1] = low.y, at[2] = high.x, at[3] = high.y;
  }
};

// The products of a warp's tokens with the keys of one square, and with all the keys up to their own.
struct SquareScores {
  Square of_queries{{ ", of_keys" if delta }};
};
struct Scores {
  SquareScores at[SQUARES];
};

{% include "recurrent/chunks/rows.cuh" %}

{% if delta %}
{% include "recurrent/chunks/solve.cuh" %}

{% endif %}
{% include "recurrent/chunks/summary.cuh" %}

{% include "recurrent/chunks/%s.cuh" % ("channel_decays" if by_channel else "head_decays") %}

extern "C" __global__ void __launch_bounds__({{ threads }}, {{ 2 if delta and by_channel else 3 }}) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  const u32 head_sets = p.heads / p.block_heads;
  const ChunkNumber number = find_chunk(p, valid_sequences(p), blockIdx.x / head_sets);
  if (number.sequence < 0) return;
  const Sequence sequence(p, number.sequence);
  if (is_chunked(p, sequence)) write_summaries(p, Chunk(sequence, number.skipped), blockIdx.x % head_sets * p.block_heads);
}
