{# What the chunks' kernel and the scan share. xqajit/ops/recurrent/tiling.py sizes it. #}
{% include "recurrent/shape.cuh" %}

{% include "ptx/cp_async.cuh" %}

{% for part in ["shared", "registers", "moves", "stores"] %}
{% include "tile/%s.cuh" % part %}

{% endfor %}
{% include "recurrent/chunk.cuh" %}

template <class Element, int WIDTH> using ChunkTile = SharedTile<Element, CHUNK, WIDTH, WIDTH % 64 == 0 ? 8 : WIDTH % 32 == 0 ? 4 : 2>;

// With S the state before a chunk, and one row for each token, the scan computes
//   r = v − recall · (recalling keys) S        or r = v without the delta rule,
//   y = size · (read · (queries) S + (to output) r),
//   S = total · S + (keys)ᵀ (to state) r       or with carry · r in place of (to state) r.
// These are one token's factors. A head whose channels have decays of their own keeps its totals apart. Only float16
// needs a size, and under the delta rule a carry beside (to state); otherwise they are part of the other terms.
enum Factor { RECALL = 0, READ = 1, SIZE = 2, TOTAL = 3, CARRY = {{ 4 if delta else 0 }}, FACTOR_COUNT = {{ chunking.factors }} };
constexpr bool HAS_SIZES = {{ "true" if dtype == "float16" else "false" }};

// A summary is all of that for one chunk of one head. It consists of pieces, each of 16 bytes for each of the chunk's
// tokens. So it takes scratch in proportion to them, and eight rows of a warp's fragment are contiguous.
// Only decays for each channel change the queries and the keys. Otherwise the scan reads the caller's.
enum Piece {
  TO_OUTPUT = 0,
  TO_STATE = CHUNK / 8,
  QUERIES = {{ chunking.score_tiles }} * CHUNK / 8,
  CARRIED_KEYS = QUERIES + KEYS / 8,
  RECALLING_KEYS = CARRIED_KEYS + KEYS / 8,
  FACTORS = QUERIES + {{ chunking.key_tiles if by_channel else 0 }} * KEYS / 8,
};
static_assert(16 * (FACTORS + (FACTOR_COUNT + 3) / 4) <= SUMMARY_BYTES, "the host reserves less");

{% include "recurrent/copies.cuh" %}

// The power of two that a row is divided by, to keep it within float16's range. Four lanes share the row.
INLINE float unit_of_row(float largest) {
  largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
  largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
  return __uint_as_float(__float_as_uint(fminf(fmaxf(largest, 0x1p-40f), 0x1p120f)) & 0x7f800000);
}
INLINE float inverse_of_unit(float unit) { return __uint_as_float(0x7f000000 - __float_as_uint(unit)); }
