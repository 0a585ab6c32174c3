// This is dense attention in float32 arithmetic, for {{ arch }}.
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "common/numbers.cuh" %}

using T = {{ shape.q_dtype | cuda }};
{% if shape.mask_dtype %}
using MaskEntry = {{ "u8" if shape.mask_dtype == "bool" else shape.mask_dtype | cuda }};
{% endif %}
constexpr int KEY_SIZE = {{ shape.key_size }}, VALUE_SIZE = {{ shape.value_size }};
constexpr int KV_HEADS = {{ shape.kv_heads }}, GROUP = {{ shape.group }};
// A row is one query head of one query. Eight lanes share OWN_ROWS rows, dividing first the tokens and then the columns.
constexpr int THREADS = {{ threads }}, ROWS = {{ rows }}, TILE = {{ tile }}, WIDTH = {{ width }};
constexpr int OWN_ROWS = ROWS * 8 / THREADS, OWN_TOKENS = TILE / 8, OWN_VECTORS = (VALUE_SIZE + 31) / 32;
constexpr float LOWEST = -LARGEST_FLOAT;

{{ params }}

{% include "common/sinks.cuh" %}
{% if variant %}

{% include "ptx/math.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "variant/variant.cuh" %}
{% endif %}

struct Shared {
  float queries[ROWS][WIDTH + 4];  // The 4 spare floats spread the rows over the banks.
  float tokens[TILE][WIDTH + 4];   // It holds a tile's keys, and then its values.
  float weights[ROWS][TILE + 4];
};
extern __shared__ __align__(16) u8 shared_bytes[];

INLINE float4 vector_at(const float* first) { return *reinterpret_cast<const float4*>(first); }

// `source` gives a row's address, or null for a row of zeros.
template <int HEIGHT, int SIZE, class Source> INLINE void load_rows(float (&to)[HEIGHT][WIDTH + 4], Source source) {
  for (int row = threadIdx.x / 32; row < HEIGHT; row += THREADS / 32) {
    const T* from = source(row);
#pragma unroll
    for (int first = 0, column = threadIdx.x % 32; first < SIZE; first += 32, column += 32)
      to[row][column] = from && column < SIZE ? to_float(from[column]) : 0.f;
  }
}

template <class Join> INLINE float across_row(float x, Join join) {
#pragma unroll
  for (int step = 1; step < 8; step *= 2) x = join(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
}

struct Block {
  int sequence, kv_head, first_row;

  INLINE int query(const Params& p, int row) const { return min((first_row + row) / GROUP, p.queries - 1); }
  INLINE int head(int row) const { return kv_head * GROUP + (first_row + row) % GROUP; }
  INLINE i64 offset(const Params& p, const i64 (&strides)[3], int row) const {
    return sequence * strides[0] + query(p, row) * strides[1] + head(row) * strides[2];
  }
  // A row may see the keys from `low` up to `high`.
  INLINE int low(const Params& p, int row) const {
    return p.causal ? max(0, max(p.prefix + query(p, row), 0) - p.window + 1) : 0;
  }
  INLINE int high(const Params& p, int row) const {
    return p.causal ? min(p.prefix + query(p, row) + 1, p.keys) : p.keys;
  }
};

INLINE float logit_of(const Params& p, const Block& block, int row, int token, float product) {
  if (token < block.low(p, row) || token >= block.high(p, row)) return -INF;
  const float logit = p.softcap ? p.softcap * tanhf(product * p.scale / p.softcap) : product * p.scale;
{% if shape.mask_dtype %}
  const auto entry = p.mask[block.offset(p, p.mask_strides, row) + min(token, p.mask_length - 1)];
  return {{ "entry ? logit : -INF" if shape.mask_dtype == "bool" else "logit + to_float(entry)" }};
{% else %}
  return logit;
{% endif %}
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) {{ entry }}(const __grid_constant__ Params p) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
  const int head_index = blockIdx.x / p.row_tiles;
  const int row_tile = p.row_tiles - 1 - blockIdx.x % p.row_tiles;  // The longest row tile goes first.
  const Block block = {head_index / KV_HEADS, head_index % KV_HEADS, row_tile * ROWS};
  const int lane = threadIdx.x % 8, high = block.high(p, ROWS - 1);
  const auto own_row = [](int r) { return r * (THREADS / 8) + threadIdx.x / 8; };
  const auto token_rows = [&](const T* all, const i64 (&strides)[3], int start) {
    const T* own = all + block.sequence * strides[0] + block.kv_head * strides[2];
    return [=, step = strides[1]](int row) { return start + row < high ? own + (start + row) * step : nullptr; };
  };
  await_previous_kernel();
  load_rows<ROWS, KEY_SIZE>(shared.queries, [&](int row) {  // `out` may be q, so no other block's row is read.
    return block.first_row + row < p.queries * GROUP ? p.q + block.offset(p, p.q_strides, row) : nullptr;
  });

  float running_max[OWN_ROWS], sum[OWN_ROWS], output[OWN_ROWS][OWN_VECTORS][4] = {};
#pragma unroll
  for (int r = 0; r < OWN_ROWS; ++r) {
    const float sink = sink_of(p, block.head(own_row(r)));
    running_max[r] = fmaxf(LOWEST, sink);
    sum[r] = lane == 0 ? expf(sink - running_max[r]) : 0.f;
  }
{% if variant %}
  VariantRow varied[OWN_ROWS];
#pragma unroll
  for (int r = 0; r < OWN_ROWS; ++r)
    varied[r] = prepare_variant(p, block.sequence, block.head(own_row(r)), block.query(p, own_row(r)));
{% endif %}
  for (int start = block.low(p, 0); start < high; start += TILE) {
    load_rows<TILE, KEY_SIZE>(shared.tokens, token_rows(p.k, p.k_strides, start));
    __syncthreads();
    float scores[OWN_ROWS][OWN_TOKENS] = {};
#pragma unroll 2
    for (int column = 0; column < KEY_SIZE; column += 4)
#pragma unroll
      for (int i = 0; i < OWN_ROWS * OWN_TOKENS; ++i) {
        const int r = i / OWN_TOKENS, t = i % OWN_TOKENS;
        const float4 q = vector_at(shared.queries[own_row(r)] + column);
        const float4 k = vector_at(shared.tokens[t * 8 + lane] + column);
        scores[r][t] = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, scores[r][t]))));
      }
    __syncthreads();
    load_rows<TILE, VALUE_SIZE>(shared.tokens, token_rows(p.v, p.v_strides, start));

#pragma unroll
    for (int r = 0; r < OWN_ROWS; ++r) {
      float largest = running_max[r];
#pragma unroll
      for (int t = 0; t < OWN_TOKENS; ++t) {
        scores[r][t] = logit_of(p, block, own_row(r), start + t * 8 + lane, scores[r][t]);
{% if variant %}
        if (scores[r][t] != -INF) scores[r][t] = apply_variant(p, varied[r], scores[r][t], start + t * 8 + lane);
{% endif %}
        largest = fmaxf(largest, scores[r][t]);
      }
      largest = across_row(largest, [](float x, float y) { return fmaxf(x, y); });
      const float correction = expf(running_max[r] - largest);
      running_max[r] = largest;
      float tile_sum = -0.f;  // Small weights that joined a large sum one by one would each be rounded away.
#pragma unroll
      for (int t = 0; t < OWN_TOKENS; ++t)
        tile_sum += shared.weights[own_row(r)][t * 8 + lane] = expf(scores[r][t] - largest);
      sum[r] = fmaf(sum[r], correction, tile_sum);
#pragma unroll
      for (int i = 0; i < OWN_VECTORS * 4; ++i) output[r][i / 4][i % 4] *= correction;
    }
    __syncthreads();

#pragma unroll 4
    for (int token = 0; token < TILE; ++token)
#pragma unroll
      for (int i = 0; i < OWN_ROWS * OWN_VECTORS; ++i) {
        const int r = i / OWN_VECTORS, n = i % OWN_VECTORS;
        const float weight = shared.weights[own_row(r)][token];
        const float4 v = vector_at(shared.tokens[token] + n * 32 + lane * 4);
        float (&x)[4] = output[r][n];
        x[0] += weight * v.x, x[1] += weight * v.y, x[2] += weight * v.z, x[3] += weight * v.w;
      }
    __syncthreads();
  }
  admit_next_kernel();

#pragma unroll
  for (int r = 0; r < OWN_ROWS; ++r) {
    const int row = own_row(r);
    const float total = across_row(sum[r], [](float x, float y) { return x + y; }), factor = total == 0 ? 0 : 1 / total;
    if (block.first_row + row >= p.queries * GROUP) continue;
    T* out = p.out + block.offset(p, p.out_strides, row);
#pragma unroll
    for (int i = 0; i < OWN_VECTORS * 4; ++i) {
      const int column = i / 4 * 32 + lane * 4 + i % 4;
      if (column < VALUE_SIZE) out[column] = from_float<T>(output[r][i / 4][i % 4] * factor);
    }
    if (p.lse && lane == 0) p.lse[block.offset(p, p.lse_strides, row)] = running_max[r] + logf(total);
  }
}
