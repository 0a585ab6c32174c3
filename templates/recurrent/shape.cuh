{# What the three kernels of a recurrence start with. #}
{% include "recurrent/prelude.cuh" %}

// A head's state is [KEYS, VALUES]. Its value columns never mix, so a block takes COLUMNS of them, and a warp 16.
[[maybe_unused]] constexpr int KEYS = {{ key_size }}, VALUES = {{ value_size }}, COLUMNS = {{ columns }}, COLUMN_BLOCKS = VALUES / COLUMNS;

// The heads of q, k and v that a head of the state reads.
struct SharedHeads {
  u32 q, k, v;

  INLINE SharedHeads(const Params& p, u32 head) : k(head / p.group) { q = {{ "head" if shares_values else "k" }}, v = {{ "k" if shares_values else "head" }}; }
};

INLINE bool is_chunked(const Params& p, const Sequence& sequence) {
  return sequence.is_live && !sequence.accepted && sequence.count >= p.shortest_chunked;
}

{% include gates %}
{% if delta %}

INLINE float inverse_length(const Params& p, float squares) { return p.normalize ? rsqrtf(squares + 1e-6f) : 1.f; }
{% endif %}
