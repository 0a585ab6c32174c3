{% from "common/indices.cuh" import index_at %}
{% include "append/prelude.cuh" %}

{% include "ptx/math.cuh" %}

{% include "common/records.cuh" %}

using T = {{ dtype | cuda }};
using Stored = e4m3;
{{ params }}

constexpr int OWN = LATENT_SIZE / 32, GROUP_LANES = GROUP_SIZE / OWN;
// A larger value could round up to a power of two that the tokens' type cannot hold, and be read as an infinity.
constexpr float LARGEST_KEPT = {{ "0x1.ep15f" if dtype == "float16" else "0x1.ep127f" }};

// FlashMLA on sm_100 reads only a scale's exponent, so the scale is rounded up to a power of two.
INLINE float scale_for(float largest) {
  const float least = max_or_nan(unscale(largest, 448), 1e-4f);
  return least == least ? __uint_as_float(__float_as_uint(least) + 0x7fffff & 0x7f800000) : least;
}

// A warp takes a token. A lane has 16 elements of its latent, and a pair of its rotary part.
extern "C" __global__ void __launch_bounds__({{ threads }}) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  const u32 token = blockIdx.x * {{ threads // 32 }} + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (token >= p.tokens) return;
  const u64 slot = {{ index_at("slots", "token") }};
  float latent[OWN], rotary[2] = {};
  load_floats(latent, p.latent + token * p.latent_stride + lane * OWN, p.wide);
  if (p.size > LATENT_SIZE) load_floats(rotary, p.k_rope + token * p.k_rope_stride + lane * 2, p.wide);
  if (slot >= p.capacity) return;

  float largest = 0;
#pragma unroll
  for (int i = 0; i < OWN; ++i) largest = max_or_nan(largest, fabsf(latent[i]));
#pragma unroll
  for (int step = 1; step < GROUP_LANES; step *= 2) largest = max_or_nan(largest, __shfl_xor_sync(ALL_LANES, largest, step));
  const float scale[1] = {scale_for(largest)};
#pragma unroll
  for (int i = 0; i < OWN; ++i) latent[i] = unscale(fmaxf(-LARGEST_KEPT, fminf(latent[i], LARGEST_KEPT)), scale[0]);

  const i64 page = slot / p.page_size, offset = slot - page * p.page_size;
  Stored* record = p.cache + page * p.cache_strides[0] + offset * p.cache_strides[1];
  store_floats(latent, record + lane * OWN, true);
  if (lane % GROUP_LANES == 0) store_floats(scale, reinterpret_cast<float*>(record + SCALES_AT) + lane / GROUP_LANES, true);
  store_floats(rotary, reinterpret_cast<bf16*>(record + ROTARY_AT) + lane * 2, true);
}
