{# What the chunks' kernel and the scan share. xqajit/ops/recurrent/tiling.py sizes it. #}
{% include "recurrent/shape.cuh" %}

{% include "ptx/cp_async.cuh" %}

{% for part in ["shared", "registers", "moves", "stores"] %}
{% include "tile/%s.cuh" % part %}

{% endfor %}
constexpr int CHUNK = {{ chunking.chunk_tokens }};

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
constexpr int SUMMARY_BYTES = {{ chunking.summary_bytes }};
static_assert(16 * (FACTORS + (FACTOR_COUNT + 3) / 4) <= SUMMARY_BYTES, "the host reserves less");

struct Chunk {
  Token first;
  int count;
  bool is_first;

  INLINE Chunk(const Sequence& sequence, int skipped)
      : first(sequence.first + skipped), count(min(CHUNK, sequence.count - skipped)), is_first(!skipped) {}
  INLINE u32 row(const Params& p) const { return first.batch * p.tokens + first.row; }
  INLINE u8* summary(const Params& p, int head) const { return p.summaries + (i64(row(p)) * p.heads + head * count) * SUMMARY_BYTES; }
  INLINE u32 offset(int piece, int token) const { return (piece * count + token) * 16; }
{% if by_channel %}
  // First chunks start at least a shortest sequence apart, and later ones a whole chunk. The two kinds take turns.
  INLINE float* totals(const Params& p, int head) const {
    const i64 place = row(p) / {{ shortest_chunked }} * 2 + is_first;
    return (float*)(p.summaries + p.totals_offset) + (place * p.heads + head) * KEYS;
  }
{% endif %}
};

{% include "recurrent/copies.cuh" %}

// The power of two that a row is divided by, to keep it within float16's range. Four lanes share the row.
INLINE float unit_of_row(float largest) {
  largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
  largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
  return __uint_as_float(__float_as_uint(fminf(fmaxf(largest, 0x1p-40f), 0x1p120f)) & 0x7f800000);
}
INLINE float inverse_of_unit(float unit) { return __uint_as_float(0x7f000000 - __float_as_uint(unit)); }
