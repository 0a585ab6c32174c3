{# Says how many tokens a sequence has, and how many its cache has room for. #}
{% if shape.packed_keys %}
INLINE bool starts_too_early(const Params& p, int sequence);  // offset_order.cuh defines it.

// Returns −1 for bad offsets.
INLINE int packed_tokens(const Params& p, int sequence) {
  const u32 first = p.kv_offsets[sequence], end = p.kv_offsets[sequence + 1];
  if (starts_too_early(p, sequence)) return -1;
  return first <= end && end <= p.pages ? end - first : -1;
}

INLINE int room_of(const Params& p, int sequence) { return min(packed_tokens(p, sequence), p.capacity); }
INLINE int length_of(const Params& p, int sequence) { return p.seq_lens ? p.seq_lens[sequence] : packed_tokens(p, sequence); }
{% else %}
INLINE int room_of(const Params& p, int) { return p.capacity; }
INLINE int length_of(const Params& p, int sequence) {
  return {{ "p.seq_lens[sequence]" if shape.page_size else "p.seq_lens ? p.seq_lens[sequence] : p.whole_length" }};
}
{% endif %}
