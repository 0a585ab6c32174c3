{% from "common/indices.cuh" import index_at %}
{% include "append/prelude.cuh" %}

using T = {{ dtype | cuda }};
{{ params }}

constexpr int SIZE = {{ head_size }}, LANES = {{ lanes }};  // LANES lanes share a token, and each takes 8 elements.

extern "C" __global__ void __launch_bounds__({{ threads }}) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  const u32 token = blockIdx.x * ({{ threads }} / LANES) + threadIdx.x / LANES, at = threadIdx.x % LANES * 8;
  Run<T, 8> key;
  u64 slot = p.capacity;
  if (token < p.tokens && at < SIZE) {
    key.load(p.k + token * p.k_stride + at, p.wide);
    slot = {{ index_at("slots", "token") }};
  }
{% if packed %}
  float x[8], largest = 1e-4f;
  key.unpack(x);
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fabsf(x[i]));
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, step));
{% endif %}
  if (slot >= p.capacity) return;
  const i64 page = slot / p.page_size, offset = slot - page * p.page_size;
  u8* keys = p.cache + page * p.cache_strides[0];
{% if packed %}
  const float scale[1] = {unscale(largest, 448)};
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = unscale(x[i], scale[0]);
  const bool wide = p.page_size % 2 == 0;  // An odd number of scales leaves the next page 4-byte aligned.
  Run<e4m3, 8>::pack(x).store((e4m3*)keys + offset * SIZE + at, wide);
  if (at == 0) Run<float, 1>::pack(scale).store((float*)(keys + i64(p.page_size) * SIZE) + offset);
{% else %}
  key.store((T*)(keys + offset * p.cache_strides[1]) + at);
{% endif %}
}
