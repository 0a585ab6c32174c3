{# One warp starts the products with the keys, and another those with the values, so that neither waits for the other. #}
{% set bfloat16 = "true" if shape.cache.operand == "bfloat16" else "false" %}
using KeyProduct = Product<TEAM_ROWS, TILE, {{ bfloat16 }}, false>;
using ValueProduct = Product<TEAM_ROWS, OWN_COLUMNS, {{ bfloat16 }}, true>;
static_assert(PANEL == 8 && OWN_COLUMNS % PANEL_ELEMENTS == 0, "a product's values start at a panel");

// The parities of a few barriers' next phases.
struct Parities {
  u32 bits = 0;
  INLINE u32 take(u32 barrier) { return ~(bits ^= 1 << barrier) >> barrier & 1; }
};

INLINE void start_scores(u32 memory, u32 team, u32 keys) {
{% if tiling.holds_queries %}
#pragma unroll
  for (int chunk = 0; chunk < QUERY_CHUNKS; chunk += 2)
    KeyProduct::from_tensor_memory(memory + scores_column(team), memory + FIRST_QUERIES + 4 * chunk,
                                   keys + KeyTile::chunk(0, chunk) / 16, chunk > 0);
{% else %}
  const u32 queries = matrix_descriptor(shared_address(shared().queries) + team * TEAM_ROWS * PANEL_WIDTH, 16);
#pragma unroll
  for (int chunk = 0; chunk < QUERY_CHUNKS; chunk += 2)
    KeyProduct::from_shared(memory + scores_column(team), queries + QueryTile::chunk(0, chunk) / 16,
                            keys + KeyTile::chunk(0, chunk) / 16, chunk > 0);
{% endif %}
}

INLINE void start_adding_values(u32 memory, u32 team, u32 values, bool adds) {
#pragma unroll
  for (int part = 0; part < ROW_LANES; ++part) {
    const u32 lanes = memory + lanes_of_part(part);
#pragma unroll
    for (int token = 0; token < TILE; token += 16)
      ValueProduct::from_tensor_memory(lanes + output_column(team), lanes + weights_column(team) + token / 2,
                                       values + ValueTile::chunk(token, part * OWN_COLUMNS / 8) / 16, adds || token > 0);
  }
}

// The tensor cores idle while the workers load these, so they had better come from L2.
INLINE void prefetch_queries(const Params& p, const Item& item) {
  constexpr int LINE = 128 / sizeof(Query), LINES = (KEY_SIZE + LINE - 1) / LINE;
#pragma unroll 1
  for (u32 i = lane(); i < rows_of(item) * LINES; i += 32)
    if (const Query* from = query_chunk(p, item, i / LINES, i % LINES * LINE)) prefetch_to_l2(from);
}

INLINE void multiply_keys(const Params& p, Ring& ring, Parities& parities) {
  const u32 memory = uniform(shared().tensor_memory);
  for_each_piece([&](const Segment& s, Piece piece) {
    const u32 teams = uniform(teams_of(s));
    shared().queries_ready.wait(parities.take(SCORE_BUFFERS));
#pragma unroll 1
    for (int index = piece.begin; index < piece.end; ++index, ring.advance()) {
      const u32 keys = uniform(matrix_descriptor(shared_address(keys_in(ring.stage)), 16));
      shared().filled[ring.stage].wait(ring.parity);
{% if shape.values_in_keys %}
      mend_tile(tile_of(s, index), ring.stage);
{% endif %}
#pragma unroll 1
      for (u32 team = 0; team < teams; ++team) {
        shared().scores_taken[score_buffer(team)].wait(parities.take(score_buffer(team)) ^ 1);
        fence_after_sync();
        if (is_elected()) {
          if (!is_empty(landed(tile_of(s, index), ring.stage))) start_scores(memory, team, keys);
          commit_products(shared().scores_ready[team]);
        }
      }
{% if tiling.parts_values %}
      if (is_elected()) commit_products(shared().emptied[ring.stage]);
{% endif %}
    }
    if (const Segment* next = segment_after(s, piece)) prefetch_queries(p, *next);
  });
}

INLINE void multiply_values(const Params& p, Ring& ring, Parities& parities) {
  const u32 memory = uniform(shared().tensor_memory);
  for_each_piece([&](const Segment& s, Piece piece) {
    const u32 teams = uniform(teams_of(s));
    u32 begun = 0;  // a bit for each team whose output holds a sum
#pragma unroll 1
    for (int index = piece.begin; index < piece.end; ++index, ring.advance()) {
      const u32 values = uniform(matrix_descriptor(shared_address(values_in(ring.stage)), ValueTile::PANEL_BYTES));
{% if tiling.parts_values %}
      shared().values_filled[ring.stage].wait(ring.parity);
      mend_tile(tile_of(s, index), ring.stage);
{% endif %}
#pragma unroll 1
      for (u32 team = 0; team < teams; ++team) {
        shared().weights_ready[team].wait(parities.take(team));
        fence_after_sync();
        if (is_elected()) {
          if (!is_empty(landed(tile_of(s, index), ring.stage))) {
            start_adding_values(memory, team, values, begun >> team & 1);
            begun |= 1 << team;
          }
          // The workers hear last, so that no arrival is still on its way when the block ends.
          if (team == teams - 1) commit_products(shared().{{ "values_" if tiling.parts_values }}emptied[ring.stage]);
          commit_products(shared().values_added[team]);
        }
      }
    }
  });
}
