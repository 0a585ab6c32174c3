{# One MMA warp starts the products with the keys, and another those with the values, so that neither waits for the other. #}
{% include "tile/tcgen05.cuh" %}

template <class T, int COLUMNS> using GroupTile = TensorTile<T, SOFTMAX_GROUP_ROWS, COLUMNS>;
using KeyDescriptor = Descriptor<KeyOperand, KeyTile>;
using QueryDescriptor = Descriptor<KeyOperand, QueryTile>;
using ValueDescriptor = Descriptor<Operand, ValueTile, true>;
static_assert(PANEL == 8 && OWN_COLUMNS % PANEL_ELEMENTS == 0, "a product's values start at a panel");

// This holds the parity of the next phase of each of a few barriers.
struct Parities {
  u32 bits = 0;
  INLINE u32 take(u32 barrier) { return ~(bits ^= 1 << barrier) >> barrier & 1; }
};

INLINE void start_scores(u32 memory, u32 group, QueryDescriptor queries, KeyDescriptor keys) {
  const GroupTile<float, TILE> scores = {memory + scores_column(group)};
{% if tiling.holds_queries %}
  start_abt(scores, GroupTile<KeyOperand, KEY_PADDED>{memory + FIRST_QUERIES}, keys);
{% else %}
  start_abt<KEY_PADDED>(scores, queries.moved(group * SOFTMAX_GROUP_ROWS), keys);
{% endif %}
}

INLINE void start_adding_values(u32 memory, u32 group, ValueDescriptor values, bool adds) {
#pragma unroll
  for (int part = 0; part < ROW_LANES; ++part) {
    const u32 lanes = memory + lanes_of_part(part);
    start_ab(GroupTile<float, OWN_COLUMNS>{lanes + output_column(group)}, GroupTile<Operand, TILE>{lanes + weights_column(group)},
             values.moved(0, part * OWN_COLUMNS / PANEL_ELEMENTS), adds);
  }
}

// The tensor cores idle while the workers load the queries, so those had better come from L2.
INLINE void prefetch_queries(const Params& p, const Item& item) {
  constexpr int LINE = 128 / sizeof(Query), LINES = (KEY_SIZE + LINE - 1) / LINE;
#pragma unroll 1
  for (u32 i = lane(); i < rows_of(item) * LINES; i += 32)
    if (const Query* from = query_chunk(p, item, i / LINES, i % LINES * LINE)) prefetch_to_l2(from);
}

INLINE void multiply_keys(const Params& p, Ring& ring, Parities& parities) {
  const u32 memory = uniform(shared().tensor_memory);
  const QueryDescriptor queries({shared_address(shared().queries)});
  for_each_split([&](const Segment& s, Split split) {
    const u32 groups = uniform(softmax_groups_of(s));
    shared().queries_ready.wait(parities.take(SCORE_BUFFERS));
#pragma unroll 1
    for (int index = split.begin; index < split.end; ++index, ring.advance()) {
      const KeyDescriptor keys({shared_address(keys_in(ring.stage))});
      shared().full[ring.stage].wait(ring.parity);
{% if shape.values_in_keys %}
      patch_tile(tile_of(s, index), ring.stage);
{% endif %}
#pragma unroll 1
      for (u32 group = 0; group < groups; ++group) {
        shared().scores_taken[score_buffer(group)].wait(parities.take(score_buffer(group)) ^ 1);
        fence_after_sync();
        if (is_elected()) {
          if (!is_empty(with_presence(tile_of(s, index), ring.stage))) start_scores(memory, group, queries, keys);
          commit_products(shared().scores_ready[group]);
        }
      }
{% if tiling.separate_v_barriers %}
      if (is_elected()) commit_products(shared().empty[ring.stage]);
{% endif %}
    }
    if (const Segment* next = segment_after(s, split)) prefetch_queries(p, *next);
  });
}

INLINE void multiply_values(const Params& p, Ring& ring, Parities& parities) {
  const u32 memory = uniform(shared().tensor_memory);
  for_each_split([&](const Segment& s, Split split) {
    const u32 groups = uniform(softmax_groups_of(s));
    u32 begun = 0;  // A softmax group's bit is set once its output holds a sum.
#pragma unroll 1
    for (int index = split.begin; index < split.end; ++index, ring.advance()) {
      const ValueDescriptor values({shared_address(values_in(ring.stage))});
{% if tiling.separate_v_barriers %}
      shared().values_full[ring.stage].wait(ring.parity);
      patch_tile(tile_of(s, index), ring.stage);
{% endif %}
#pragma unroll 1
      for (u32 group = 0; group < groups; ++group) {
        shared().weights_ready[group].wait(parities.take(group));
        fence_after_sync();
        if (is_elected()) {
          if (!is_empty(with_presence(tile_of(s, index), ring.stage))) {
            start_adding_values(memory, group, values, begun >> group & 1);
            begun |= 1 << group;
          }
          // The workers hear last, so that no arrival is still on its way when the block ends.
          if (group == groups - 1) commit_products(shared().{{ "values_" if tiling.separate_v_barriers }}empty[ring.stage]);
          commit_products(shared().values_added[group]);
        }
      }
    }
  });
}
