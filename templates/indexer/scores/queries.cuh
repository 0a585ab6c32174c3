{# Brings an item's queries and weights from the caller's arrays to shared memory. #}
{% include "common/f16_range.cuh" %}

constexpr int PARTS = {{ tiling.parts }};  // This many lanes share a head, and each takes 16 elements.
constexpr int IN_FLIGHT = 3;

// This holds one lane's part of a head, and the head's weight. Heads beyond the last are zeros.
struct Part {
  static constexpr int PER_RUN = 16 / sizeof(Query), PER_CHUNK = 16 / sizeof(Operand);
  Run<Query, PER_RUN> runs[sizeof(Query)];
  float weight = 0;

  INLINE void load(const Params& p, const Item& item, u32 row, u32 part) {
    const int query = item.query + row / PADDED_HEADS, head = row % PADDED_HEADS;
    if (head >= HEADS || 16 * part >= SIZE) return;
    const Query* from = p.q + row_offset(p.q_strides, item, query) + head * p.q_strides[2] + 16 * part;
#pragma unroll
    for (int i = 0; i < sizeof(Query); ++i) runs[i].load(from + i * PER_RUN, p.q_aligned);
    weight = p.weights[row_offset(p.weight_strides, item, query) + head];
  }

  INLINE void store(u32 row, u32 part) {
{% if spec.dtype == tiling.operand and not tiling.widens_keys %}
    const Run<Operand, PER_CHUNK>* chunks = runs;
{% else %}
    float x[16], factor = 1;
#pragma unroll
    for (int i = 0; i < sizeof(Query); ++i) runs[i].unpack((float (&)[PER_RUN])x[i * PER_RUN]);
  {% if spec.dtype == "bfloat16" %}
    // A power of two brings the head into float16's range, and its weight undoes that.
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) largest = fmaxf(largest, fabsf(x[i]));
#pragma unroll
    for (int step = 1; step < PARTS; step *= 2) largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, step));
    const F16Range range(__float_as_uint(largest) >> 23);
    factor = range.up, weight *= range.down;
  {% endif %}
    Run<Operand, PER_CHUNK> chunks[2];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      chunks[i / 4].words[i % 4] = pack2<Operand>(factor * x[element_of(2 * i)], factor * x[element_of(2 * i + 1)]);
{% endif %}
    const u32 query = row / PADDED_HEADS, head = row % PADDED_HEADS;
    if (16 * part >= SIZE) return;
#pragma unroll
    for (int i = 0; i < sizeof(Operand); ++i) {
      const u32* words = chunks[i].words;
      u8* to = shared().queries[query] + QueryTile::chunk(head, part * sizeof(Operand) + i);
      *reinterpret_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
    }
    if (part == 0) shared().weights[query][place_of_weight(head)] = weight;
  }
};

// The whole block calls this.
INLINE void stage_queries(const Params& p, const Item& item) {
  static_assert(PADDED_HEADS * PARTS % 32 == 0, "a warp's lanes have rows, or none has");
  constexpr int ROWS = THREADS / PARTS;
  const u32 rows = item.count * PADDED_HEADS, part = thread() % PARTS;
#pragma unroll 1
  for (u32 first = thread() / PARTS; first < rows; first += IN_FLIGHT * ROWS) {
    Part parts[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (first + i * ROWS < rows) parts[i].load(p, item, first + i * ROWS, part);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (first + i * ROWS < rows) parts[i].store(first + i * ROWS, part);
  }
  publish_queries();
}
