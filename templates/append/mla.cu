{% from "common/indices.cuh" import index_at %}
{% from "common/scale.cuh" import scale %}
{% include "append/prelude.cuh" %}

using T = {{ dtype | cuda }};
using Stored = {{ kv_dtype | cuda }};
{{ params }}

constexpr int IN_FLIGHT = 3;  // A warp then asks for all of a 576-wide token at once.

template <int N> INLINE void append(const Params& p, u32 token) {
  {% if quantized %}
  const float scale = {{ scale("kv_scale") }};
  {% endif %}
  const T* latent = p.latent + token * p.latent_stride;
  const T* k_rope = p.k_rope + token * p.k_rope_stride - p.latent_size;
  for (int first = threadIdx.x % 32 * N; first < p.size; first += IN_FLIGHT * 32 * N) {
    Run<T, N> runs[IN_FLIGHT];
    #pragma unroll
    for (int i = 0, at = first; i < IN_FLIGHT; ++i, at += 32 * N)
      if (at < p.size) runs[i].load((at < p.latent_size ? latent : k_rope) + at);

    const u64 slot = {{ index_at("slots", "token") }};
    if (slot >= p.capacity) return;
    const i64 page = slot / p.page_size, offset = slot - page * p.page_size;
    Stored* row = p.cache + page * p.cache_strides[0] + offset * p.cache_strides[1];
    #pragma unroll
    for (int i = 0, at = first; i < IN_FLIGHT; ++i, at += 32 * N) {
      if (at >= p.size) break;
      {% if quantized %}
      float x[N];
      runs[i].unpack(x);
      #pragma unroll
      for (int j = 0; j < N; ++j) x[j] = unscale(x[j], scale);
      Run<Stored, N>::pack(x).store(row + at);
      {% else %}
      runs[i].store(row + at);
      {% endif %}
    }
  }
}

// A warp takes a token.
extern "C" __global__ void __launch_bounds__({{ threads }}) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  const u32 token = blockIdx.x * {{ threads // 32 }} + threadIdx.x / 32;
  if (token >= p.tokens) return;
  if (p.wide) append<8>(p, token);
  else append<1>(p, token);
}
