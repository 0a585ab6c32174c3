{# Says which thread holds which accumulator in tensor memory, where a lane is a row. It defines the same names as
   fragments.cuh, except the output's pairs. #}
{% from "ptx/tcgen05_moves.cuh" import load, store %}
// A softmax group is a warpgroup of workers, with the rows of one product. With 64 rows, both halves of a warp have the same
// 16.
constexpr int SOFTMAX_GROUPS = WORKERS / WARPGROUP, SOFTMAX_GROUP_ROWS = ROWS / SOFTMAX_GROUPS, WARP_ROWS = SOFTMAX_GROUP_ROWS / 4;
constexpr int ROW_LANES = 32 / WARP_ROWS, OWN_ROWS = 1;
constexpr int OWN_TOKENS = TILE / ROW_LANES, OWN_COLUMNS = WARP_COLUMNS / ROW_LANES;
static_assert(TOKEN_WARPS == 1 && COLUMN_WARPS == 1 && (SOFTMAX_GROUP_ROWS == 64 || SOFTMAX_GROUP_ROWS == 128), "a warp has whole rows");

INLINE u32 token_warp() { return 0; }
INLINE u32 lane_in_row() { return lane() / WARP_ROWS; }
INLINE bool leads_row() { return lane_in_row() == 0; }
INLINE int own_row(int) { return warp() * WARP_ROWS + lane() % WARP_ROWS; }
INLINE int token_step(int i) { return i; }  // This counts from a thread's first token.
INLINE int own_token(int i) { return lane_in_row() * OWN_TOKENS + i; }
INLINE u32 first_column() { return lane_in_row() * OWN_COLUMNS; }

template <class Visit> INLINE void for_own_rows(Visit visit) { visit(0); }

{% if shape.mask_dtype %}
// Visits this thread's entries of a row of the mask, 16 bytes at a time if it can: each lane reads another row.
template <class Visit> INLINE void for_own_entries(const MaskEntry* first, int left, MaskEntry beyond, Visit visit) {
  constexpr int AT_ONCE = 16 / sizeof(MaskEntry);
  struct alignas(16) Vector { MaskEntry entries[AT_ONCE]; };
  if (left >= OWN_TOKENS && reinterpret_cast<u64>(first) % 16 == 0) {
#pragma unroll
    for (int i = 0; i < OWN_TOKENS; i += AT_ONCE) {
      const uint4 bits = *reinterpret_cast<const uint4*>(first + i);
      Vector vector;
      memcpy(&vector, &bits, 16);
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n) visit(i + n, vector.entries[n]);
    }
  } else {
#pragma unroll
    for (int i = 0; i < OWN_TOKENS; ++i) visit(i, i < left ? first[i] : beyond);
  }
}

{% endif %}
// These two reduce over the lanes that share a row.
INLINE float row_max(float x) { return ROW_LANES == 1 ? x : fmaxf(x, __shfl_xor_sync(ALL_LANES, x, WARP_ROWS)); }
INLINE float row_sum(float x) { return ROW_LANES == 1 ? x : x + __shfl_xor_sync(ALL_LANES, x, WARP_ROWS); }

struct Scores {
  float x[OWN_TOKENS];
  INLINE float& at(int, int i) { return x[i]; }
};
{{ load("load_score_run", tiling.score_run, tiling.row_lanes > 1) }}
INLINE void load_scores(float (&x)[OWN_TOKENS], u32 address) {
  constexpr int RUN = {{ tiling.score_run }};
#pragma unroll
  for (int first = 0; first < OWN_TOKENS; first += RUN) load_score_run((float (&)[RUN])x[first], address + first);
}

constexpr int CHAINS = 4;  // A row's maximum and sum run in this many chains, so that an instruction does not wait for the one before.

INLINE float lane_max(Scores& scores, int) {
  float largest[CHAINS];
#pragma unroll
  for (int i = 0; i < OWN_TOKENS; ++i) largest[i % CHAINS] = i < CHAINS ? scores.x[i] : fmaxf(largest[i % CHAINS], scores.x[i]);
  return fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
}

{% set spares_exponentials = tiling.is_short_of_exponentials(arch) %}
{% if spares_exponentials %}
{% include "common/exp2_pairs.cuh" %}

{% endif %}
// Replaces each score x by 2^(x scale − running_max), and adds those to `sum`.
INLINE void lane_exponentials(Scores& scores, int, float scale, float running_max, float& sum) {
  float2 sums[CHAINS / 2];
#pragma unroll
  for (int n = 0; n < OWN_TOKENS / 2; ++n) {
    float2 x = multiply_add_pairs({scores.x[2 * n], scores.x[2 * n + 1]}, both(scale), both(-running_max));
{% if spares_exponentials %}
    x = n % 4 == 3 ? exp2_by_polynomial(x) : float2{exp2_fast(x.x), exp2_fast(x.y)};
{% else %}
    x = {exp2_fast(x.x), exp2_fast(x.y)};
{% endif %}
    scores.x[2 * n] = x.x, scores.x[2 * n + 1] = x.y;
    sums[n % 2] = n < 2 ? x : add_pairs(sums[n % 2], x);
  }
  const float2 all = add_pairs(sums[0], sums[1]);
  sum += all.x + all.y;
}

// A tile's softmax weights are the left operand of the product with the values.
struct Weights {
  u32 x[OWN_TOKENS / 2];
};
{{ store("store_weights", "u32", tiling.own_tokens // 2, tiling.row_lanes > 1) }}
INLINE Weights pack_weights(Scores& scores) {
  Weights weights;
#pragma unroll
  for (int n = 0; n < OWN_TOKENS / 2; ++n) {
    weights.x[n] = pack2<Operand>(scores.x[2 * n], scores.x[2 * n + 1]);
    asm volatile("" : "+r"(weights.x[n]));  // Without this, the compiler delays the exponentials until after the next wait.
  }
  return weights;
}

// A thread's output stays in its lane of tensor memory, and passes through registers a strip of columns at a time.
constexpr int STRIP = 32;
{{ load("load_strip", 32) }}
{{ store("store_strip", "float", 32) }}
struct Output {
  u32 address;
  Mbarrier& added;  // It completes a phase when a tile's values have been added.
  u32 parity;       // This is the parity of the latest tile's phase.

  INLINE void await() const {
    added.wait(parity);
    fence_after_sync();
  }
};

{% if shape.tokens.scattered %}
// Call this after waiting for the latest product.
INLINE void clear(Output& output) {
  fence_after_sync();
#pragma unroll 1
  for (int column = 0; column < OWN_COLUMNS; column += STRIP) store_strip(output.address + column, {});
  await_tensor_stores();
}

{% endif %}
// Call this after `await`, and before await_tensor_stores.
INLINE void rescale(Output& output, int, float factor) {
#pragma unroll 1
  for (int column = 0; column < OWN_COLUMNS; column += STRIP) {
    float x[STRIP];
    load_strip(x, output.address + column);
    await_tensor_loads();
#pragma unroll
    for (int i = 0; i < STRIP; ++i) x[i] *= factor;
    store_strip(output.address + column, x);
  }
}
