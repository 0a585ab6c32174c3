{# The scan's products on mma.sync, under wgmma's names. Each has ended when it returns. #}
{% include "tile/mma.cuh" %}

enum class Update { SET, ADD };

{% for product in "ab", "abt" %}
template <Update UPDATE, class Sums, class Left, class Right> INLINE void start_{{ product }}(Sums& c, const Left& a, Right b) {
  if constexpr (UPDATE == Update::SET) c = {};
  add_{{ product }}(c, a, b);
}
{% endfor %}
template <int PENDING, class Sums> INLINE void await_product(Sums&) {}

template <class Sums> INLINE void pin(Sums&) {}
INLINE void publish_stage() {}
