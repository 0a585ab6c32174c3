{% from "common/indices.cuh" import index_at %}
{% from "common/rotated_element.cuh" import rotated_element %}
{% from "common/scale.cuh" import scale %}
{% include "append/prelude.cuh" %}

{% include "ptx/math.cuh" %}

using T = {{ dtype | cuda }};
using Stored = e2m1x2;
using CacheByte = u8;
{{ params }}

// A thread takes one block of each of a group of one token's heads.
constexpr int GROUP = {{ group }}, THREADS = {{ threads }}, COLUMNS = {{ columns }};
{% include "common/groups.cuh" %}
{% if rope_style != "none" %}

{% include "common/rotation.cuh" %}

{{ rotated_element(rope_style) }}
{% endif %}

INLINE void store_block(const float (&x)[BLOCK], float cache_scale, Stored* data, u8* scale) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < BLOCK; ++i) largest = max_or_nan(largest, fabsf(x[i]));
  const BlockCode block(largest, cache_scale);
  Run<Stored, BLOCK / 2> bytes;
#pragma unroll
  for (int i = 0; i < BLOCK / 2; ++i) bytes.words[i / 4] |= block.encode(x[2 * i], x[2 * i + 1]) << i % 4 * 8;
  bytes.store(data);
  Run<u8, 1>{ {block.scale.bits} }.store(scale);
}

// A token's groups of key heads come first, then those of its value heads.
extern "C" __global__ void __launch_bounds__(THREADS) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
{% if rope_style != "none" %}
  // Lanes that index the constant bank differently take turns, so each block copies the frequencies out once.
  __shared__ u64 turns[{{ side_sizes[0] // 2 }}];
#pragma unroll 1
  for (int pair = threadIdx.x; pair < p.pairs; pair += THREADS) turns[pair] = p.turns[pair];
  __syncthreads();
{% endif %}
  const Group group = this_group(p);
  const bool is_k = group.index < p.groups_per_token / 2;
  const int first = GROUP * (group.index - (is_k ? 0 : p.groups_per_token / 2)), block = threadIdx.x % COLUMNS;
  if (!group.exists || block * BLOCK >= (is_k ? {{ side_sizes[0] }} : {{ side_sizes[1] }})) return;
  const u64 slot = {{ index_at("slots", "group.token") }};
  if (slot >= p.capacity) return;
  const i64 page = slot / p.page_size, offset = slot - page * p.page_size;

#pragma unroll 1
  for (int head = first; head < min(first + GROUP, p.heads); ++head) {
    const auto at = [&](const i64 (&strides)[3]) { return page * strides[0] + offset * strides[1] + head * strides[2]; };
    const T* from = is_k ? p.k + group.token * p.k_strides[0] + head * p.k_strides[1]
                         : p.v + group.token * p.v_strides[0] + head * p.v_strides[1];
    float x[BLOCK];
{% if rope_style != "none" %}
    if (is_k) {
  {% if mrope %}
      const auto by_of = [&](int pair) {
        const i64 at = (axes_from(p.pair_axes, pair) & 3) * p.axis_stride + group.token;
        return rotation(turns[pair], {{ index_at("positions", "at") }}, p.attention_factor);
      };
  {% else %}
      const i64 position = {{ index_at("positions", "group.token") }};
      const auto by_of = [&](int pair) { return rotation(turns[pair], position, p.attention_factor); };
  {% endif %}
#pragma unroll
      for (int i = 0; i < BLOCK; ++i) x[i] = rotated_element(from, block * BLOCK + i, p.pairs, by_of);
    } else
{% endif %}
    load_floats(x, from + block * BLOCK, p.wide);
    store_block(x, is_k ? {{ scale("k_scale", "head") }} : {{ scale("v_scale", "head") }},
                (is_k ? p.k_cache + at(p.k_cache_strides) : p.v_cache + at(p.v_cache_strides)) + block * BLOCK / 2,
                (is_k ? p.k_blocks + at(p.k_block_strides) : p.v_blocks + at(p.v_block_strides)) + block);
  }
}
