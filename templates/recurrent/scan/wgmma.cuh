{# The scan's products on wgmma, which run in the background while the warps prepare the next one's operand. #}
{% from "ptx/wgmma_products.cuh" import from_registers %}
{% include "ptx/mbarrier.cuh" %}

{% include "ptx/warpgroup.cuh" %}

{% include "tile/wgmma.cuh" %}

{% for width in [chunking.chunk_tokens, key_size] | unique %}
{{ from_registers(width, dtype | cuda) }}
{% endfor %}
{% if delta and dtype != "bfloat16" %}
{{ from_registers(key_size, "bf16") }}
{% endif %}
// Starts c += a b, where both are sums of one or two terms. The product of the second terms is too small to matter.
template <class Sums, class Left, int TERMS, class Right> INLINE void start_ab_by_terms(Sums& c, const Left (&a)[TERMS], Right b) {
  const Descriptor<bf16, ChunkTile<T, KEYS>::Layout, true> right[2] = {b(0), b(TERMS - 1)};
  pin(c);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 2 * TERMS - 1; ++i) issue_steps<true>(c, 0, a[i % 2], right[i / 2]);
  wgmma_commit();
}

INLINE void publish_stage() { fence_async_proxy(); }
