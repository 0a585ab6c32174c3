{# Sets the unit of the logits, and includes a user's variant if there is one. #}
// Logits are in base 2, unless a variant must see them. The softmax then converts them, at no cost.
constexpr float NATURAL_TO_LOGIT = {{ "1" if shape.natural_logits else "LOG2_E" }}, LOGIT_TO_BASE_2 = {{ "LOG2_E" if shape.natural_logits else "1" }};
{% if variant %}

{% include "variant/variant.cuh" %}
{% endif %}
