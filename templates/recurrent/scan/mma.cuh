{# The scan's products on mma.sync, under wgmma's names. Each has ended when it returns. #}
{% include "tile/mma.cuh" %}

enum class Update { SET, ADD };

{% for product in "ab", "abt" %}
template <Update UPDATE, class Sums, class Left, class Right> INLINE void start_{{ product }}(Sums& c, const Left& a, Right b) {
  if constexpr (UPDATE == Update::SET) c = {};
  add_{{ product }}(c, a, b);
}
{% endfor %}
template <class Sums, class Left, int TERMS, class Right> INLINE void start_ab_by_terms(Sums& c, const Left (&a)[TERMS], Right b) {
#pragma unroll
  for (int i = 0; i < 2 * TERMS - 1; ++i) add_ab(c, a[i % 2], b(i / 2));
}
template <int PENDING, class Sums> INLINE void await_product(Sums&) {}

template <class Sums> INLINE void pin(Sums&) {}
INLINE void publish_stage() {}
