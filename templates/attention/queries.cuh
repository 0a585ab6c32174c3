{# Brings an item's queries into shared memory, in the form that the tensor cores take. #}
{% from "common/scale.cuh" import scale %}
{% set q_bytes = 1 if shape.q_dtype == "float8_e4m3" else 2 %}
constexpr int CHUNK_ELEMENTS = 16 / sizeof(KeyOperand), QUERY_CHUNKS = KEY_PADDED / CHUNK_ELEMENTS;
[[maybe_unused]] constexpr int QUERY_LANES = {{ tiling.query_lanes }}, QUERY_RUN = {{ tiling.query_run }};

INLINE uint4& staged_chunk(u32 row, u32 chunk) { return *reinterpret_cast<uint4*>(shared().queries + QueryTile::chunk(row, chunk)); }

// Returns null for padding.
INLINE const Query* query_chunk(const Params& p, const Item& item, int row, int column) {
  const int query = query_of(item, row), head = head_of(item, row);
  if (row >= rows_of(item) || column >= KEY_SIZE) return nullptr;
  if (!has_query(item, query)) return nullptr;
{% if shape.values_in_keys %}
  if (column >= p.q_head_end) return p.q_tail + offset_of(p, p.q_tail_strides, item, query, head) + (column - p.q_head_end);
{% endif %}
  return p.q + offset_of(p, p.q_strides, item, query, head) + column;
}

{% if q_bytes == 1 %}
template <bool ALIGNED> INLINE uint2 load_query_bytes(const Query* from) {
  if (!from) return {};
  const auto word = [&](int i) {
    return from[i].bits | from[i + 1].bits << 8 | from[i + 2].bits << 16 | from[i + 3].bits << 24;
  };
  return ALIGNED ? *reinterpret_cast<const uint2*>(from) : make_uint2(word(0), word(4));
}

{% endif %}
// Loads 8 elements, and gives them 16 bits each.
template <bool ALIGNED> INLINE uint4 load_query_chunk(const Query* from) {
{% if q_bytes == 1 %}
  const uint2 bytes = load_query_bytes<ALIGNED>(from);
  const auto widen = [](u32 pair) { return pack2<Operand>(unpack2<Query>(pair).x, unpack2<Query>(pair).y); };
  return {widen(bytes.x), widen(bytes.x >> 16), widen(bytes.y), widen(bytes.y >> 16)};
{% else %}
  if (!from) return {};
  const auto word = [&](int i) { return from[i].bits | u32(from[i + 1].bits) << 16; };
  return ALIGNED ? *reinterpret_cast<const uint4*>(from) : make_uint4(word(0), word(2), word(4), word(6));
{% endif %}
}

template <bool ALIGNED> INLINE uint4 load_to_stage(const Params& p, const Item& item, int row, int chunk) {
  const Query* from = query_chunk(p, item, row, chunk * CHUNK_ELEMENTS);
{% if tiling.multiplies_in_fp8 %}
  if constexpr (ALIGNED) return from ? *reinterpret_cast<const uint4*>(from) : uint4{};
  // The second part of a q may start in the middle of a chunk.
  const uint2 early = load_query_bytes<false>(from), late = load_query_bytes<false>(query_chunk(p, item, row, chunk * CHUNK_ELEMENTS + 8));
  return {early.x, early.y, late.x, late.y};
{% else %}
  return load_query_chunk<ALIGNED>(from);
{% endif %}
}

template <bool ALIGNED> INLINE void copy_queries(const Params& p, const Item& item) {
  constexpr int ALL = ROWS * QUERY_CHUNKS, EACH = (ALL + WORKERS - 1) / WORKERS;
  constexpr int AT_ONCE = !ALIGNED ? 1 : EACH <= 8 ? EACH : 6;
#pragma unroll 1
  for (u32 first = thread(); first < ALL; first += AT_ONCE * WORKERS) {
    uint4 chunks[AT_ONCE];
#pragma unroll
    for (u32 n = 0, i = first; n < AT_ONCE; ++n, i += WORKERS)
      chunks[n] = load_to_stage<ALIGNED>(p, item, i / QUERY_CHUNKS, i % QUERY_CHUNKS);
#pragma unroll
    for (u32 n = 0, i = first; n < AT_ONCE; ++n, i += WORKERS)
      if (i < ALL) staged_chunk(i / QUERY_CHUNKS, i % QUERY_CHUNKS) = chunks[n];
  }
}
{% if tiling.prefetches_queries %}

{% include "attention/prefetched_queries.cuh" %}
{% else %}
INLINE void start_first_queries(const Params&) {}
INLINE void await_first_queries() {}
INLINE void start_next_queries(const Params&, const Segment&, Split) {}
{% endif %}
{% if tiling.matches_queries %}

{% include "attention/match_queries.cuh" %}
{% endif %}

{% include "attention/%s.cuh" % ("early_queries" if tiling.stages_queries else "mma/latent_queries") %}

struct Rows {
  float scale[OWN_ROWS];  // It turns a product into a logit, or into the argument of the soft cap's tanh.
  bool scales_first;      // Without this, the softmax applies the scale at no cost.
  u32 invalid;
{% if variant %}
  VariantRow varied[OWN_ROWS];
{% endif %}

  INLINE float pending_scale(int row) const { return scales_first ? LOGIT_TO_BASE_2 : scale[row]; }
};

INLINE Rows prepare_rows(const Params& p, const Item& item, Split split, EarlyQueries queries = {}) {
  Rows rows;
  queries.stage(p, item);
  note_positions(p, item);
{% set edits = (["rotate_queries(p, item)"] if shape.rope_style != "none" else [])
    + (["match_queries_to_keys()"] if tiling.matches_queries and not tiling.preloads_queries else []) %}
{% if not edits %}
  publish_operands();
{% endif %}
  rows.invalid = check_table(p, item, split);  // This ends in a barrier.
{% for edit in edits %}
  {{ edit }};
  {% if loop.last %}
  publish_operands();
  {% endif %}
  sync_workers();
{% endfor %}
  float scale = p.scale * key_factor(p, item);
{% if q_bytes == 1 %}
  scale *= {{ scale("q_scale") }};
{% endif %}
{% if shape.mask_dtype or shape.skip_softmax or shape.natural_logits %}
  rows.scales_first = true;
{% else %}
  rows.scales_first = !(scale > 0){{ " || p.softcap" if shape.softcap }}{{ " || p.alibi_slopes" if shape.alibi }};
{% endif %}
#pragma unroll
  for (int row = 0; row < OWN_ROWS; ++row)
    rows.scale[row] = scale{{ " * shared().query_scales[own_row(row)]" if shape.rescales_queries and tiling.stages_queries }};
{% if variant %}
  {% if shape.cache.scaled %}
  if (scale != scale) rows.invalid = ~0u;  // A variant could turn the logits of a bad scale into numbers.
  {% endif %}
  for_own_rows([&](int row) {
    const int query = query_of(item, own_row(row)), position = {{ "position_of(p, item, query)" if shape.tokens.places_queries else "query" }};
    rows.varied[row] = prepare_variant(p, sequence_of(p, item, query), head_of(item, own_row(row)), position);
  });
{% endif %}
  // The softmax's scale is never 0, which would make a hidden key's −inf a NaN.
  if (!rows.scales_first) for_own_rows([&](int row) { rows.scale[row] = fmaxf(rows.scale[row], 1e-37f); });
  return rows;
}
