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
INLINE void publish_stage() { fence_async_proxy(); }
