{# Brings an item's queries into shared memory, in the form that the tensor cores take. #}
{% from "common/scale.cuh" import scale %}
{% set q_bytes = 1 if a.q_dtype == "float8_e4m3" else 2 %}
constexpr int QUERY_CHUNKS = KEY_PADDED / 8;

template <bool ALIGNED> INLINE uint4 load_query_chunk(const Params& p, const Item& item, int row, int column) {
  const int query = query_of(item, row), head = head_of(p, item, row);
  if (row >= rows_of(item) || column >= KEY_SIZE{{ " || !(item.beams >> query & 1)" if beams }}) return {};
  const Query* from = p.q + offset_of(p.q_strides, item, query, head) + column;
{% if a.values_in_keys %}
  if (column >= p.q_head_end) from = p.q_tail + offset_of(p.q_tail_strides, item, query, head) + (column - p.q_head_end);
{% endif %}
{% if q_bytes == 1 %}
  const auto word = [&](int i) { return from[i].bits | from[i + 1].bits << 8 | from[i + 2].bits << 16 | from[i + 3].bits << 24; };
  const uint2 bytes = ALIGNED ? *reinterpret_cast<const uint2*>(from) : make_uint2(word(0), word(4));
  const auto widen = [](u32 pair) { return pack2<Operand>(unpack2<Query>(pair).x, unpack2<Query>(pair).y); };
  return {widen(bytes.x), widen(bytes.x >> 16), widen(bytes.y), widen(bytes.y >> 16)};
{% else %}
  const auto word = [&](int i) { return from[i].bits | u32(from[i + 1].bits) << 16; };
  return ALIGNED ? *reinterpret_cast<const uint4*>(from) : make_uint4(word(0), word(2), word(4), word(6));
{% endif %}
}

template <bool ALIGNED> INLINE void copy_queries(const Params& p, const Item& item) {
  constexpr int ALL = ROWS * QUERY_CHUNKS, EACH = (ALL + WORKERS - 1) / WORKERS, AT_ONCE = !ALIGNED ? 1 : EACH <= 8 ? EACH : 6;
#pragma unroll 1
  for (u32 first = thread(); first < ALL; first += AT_ONCE * WORKERS) {
    uint4 chunks[AT_ONCE];
#pragma unroll
    for (u32 n = 0, i = first; n < AT_ONCE; ++n, i += WORKERS)
      chunks[n] = load_query_chunk<ALIGNED>(p, item, i / QUERY_CHUNKS, i % QUERY_CHUNKS * 8);
#pragma unroll
    for (u32 n = 0, i = first; n < AT_ONCE; ++n, i += WORKERS)
      if (i < ALL) *reinterpret_cast<uint4*>(shared().queries + QueryTile::chunk(i / QUERY_CHUNKS, i % QUERY_CHUNKS)) = chunks[n];
  }
}
{% if a.rope_style != "none" %}

INLINE void rotate_queries(const Params& p, const Item& item) {
#pragma unroll 1
  for (u32 i = thread(); i < rows_of(item) * (KEY_SIZE / 2); i += WORKERS) {
    const int row = i / (KEY_SIZE / 2), pair = i % (KEY_SIZE / 2);
    if (pair >= p.rotary_pairs) continue;
    const int2 columns = columns_of_pair(p, pair);
    Query& first = *reinterpret_cast<Query*>(shared().queries + QueryTile::byte(row, columns.x * 2));
    Query& second = *reinterpret_cast<Query*>(shared().queries + QueryTile::byte(row, columns.y * 2));
    const float2 turned = rotate(to_float(first), to_float(second), rotation_of(p, item, query_of(item, row), pair));
    first = from_float<Query>(turned.x);
    second = from_float<Query>(turned.y);
  }
}
{% endif %}
{% if a.quantized %}

// Widening gives a thread four neighbouring elements of a key, so each 16 elements of a query are reordered to match.
  {% if a.rescales_queries %}
// They also become f16, which widens far more cheaply; a power of two for each row keeps their range.
  {% endif %}
INLINE void match_queries_to_keys() {
  constexpr int STEPS = QUERY_CHUNKS / 2, LANES = {{ t.query_lanes }};  // of each row
#pragma unroll 1
  for (u32 row = thread() / LANES; row < ROWS; row += WORKERS / LANES) {
    const auto chunk = [&](int i) -> uint4& { return *reinterpret_cast<uint4*>(shared().queries + QueryTile::chunk(row, i)); };
  {% if a.rescales_queries %}
    u32 bits = 0;
    const auto larger = [&](u32 pair) { bits = max(bits, max(pair << 16 & 0x7f800000, pair & 0x7f800000)); };
#pragma unroll 1
    for (int i = thread() % LANES; i < STEPS; i += LANES) {
      const uint4 a = chunk(2 * i), b = chunk(2 * i + 1);
      larger(a.x), larger(a.y), larger(a.z), larger(a.w), larger(b.x), larger(b.y), larger(b.z), larger(b.w);
    }
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, step));
    const u32 exponent = max(bits >> 23, 15) - 14;  // brings the largest below 2^15
    const float up = __uint_as_float((254 - exponent) << 23);
    if (thread() % LANES == 0) shared().query_scales[row] = __uint_as_float(exponent << 23);
    const auto narrow = [&](u32 pair) { return pack2<f16>(unpack2<bf16>(pair).x * up, unpack2<bf16>(pair).y * up); };
  {% endif %}
#pragma unroll 1
    for (int i = thread() % LANES; i < STEPS; i += LANES) {
      const uint4 a = chunk(2 * i), b = chunk(2 * i + 1);
  {% set f = "narrow(%s)" if a.rescales_queries else "%s" %}
      chunk(2 * i) = { {{- f % "a.x" }}, {{ f % "a.z" }}, {{ f % "b.x" }}, {{ f % "b.z" -}} };
      chunk(2 * i + 1) = { {{- f % "a.y" }}, {{ f % "a.w" }}, {{ f % "b.y" }}, {{ f % "b.w" -}} };
    }
  }
}
{% endif %}

struct Rows {
  float scale[OWN_ROWS];  // from a product to a logit in base 2, or to the argument of the soft cap's tanh
  u32 spoilt;
};

INLINE Rows prepare_rows(const Params& p, const Item& item, Piece piece) {
  Rows rows;
  if (p.q_aligned) copy_queries<true>(p, item);
  else copy_queries<false>(p, item);
{% if a.draft_mask %}
  for (int query = thread(); query < item.queries; query += WORKERS) shared().depths[query] = count_depth(p, item, query);
{% endif %}
{% if t.family == "wgmma" and a.rope_style == "none" %}
  fence_async_proxy();
{% endif %}
  rows.spoilt = find_bad_pages(p, item, piece);
{% if a.rope_style != "none" %}
  rotate_queries(p, item);
  {% if t.family == "wgmma" %}
  fence_async_proxy();
  {% endif %}
  sync_workers();
{% endif %}
{% if a.quantized %}
  match_queries_to_keys();
  sync_workers();
{% endif %}
  float scale = p.scale;
{% if a.quantized %}
  scale *= WIDENING_LOSS * {{ scale("k_scale", "kv_head(p)") }};
{% endif %}
{% if q_bytes == 1 %}
  scale *= {{ scale("q_scale") }};
{% endif %}
#pragma unroll
  for (int row = 0; row < OWN_ROWS; ++row) rows.scale[row] = scale{{ " * shared().query_scales[own_row(row)]" if a.rescales_queries }};
  return rows;
}
