{# All that the two families share, in order of dependence. #}
{% include "attention/shape.cuh" %}

{% include "attention/request.cuh" %}

{% include "attention/item.cuh" %}

{% include "attention/shared.cuh" %}

{% include "attention/schedule.cuh" %}

{% include "attention/paging.cuh" %}

{% if a.rope_style != "none" %}
{% include "attention/rope.cuh" %}

{% endif %}
{% if a.append %}
{% include "attention/append.cuh" %}

{% endif %}
{% include "attention/queries.cuh" %}

{% include "attention/logits.cuh" %}

{% include "attention/softmax.cuh" %}

{% include "attention/results.cuh" %}

{% include "attention/merge.cuh" %}

{% include "attention/store_staged.cuh" if t.token_warps > 1 else "attention/store_direct.cuh" %}

{% include "attention/epilogue.cuh" %}
