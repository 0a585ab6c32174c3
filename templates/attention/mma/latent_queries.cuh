{# Each column warp multiplies the quarter of a latent that it also takes as values, and a quarter of the rotary part. Its
   lanes load their fragments of q straight from global memory. #}
// A product may add its terms in any order. So a lane takes 32 neighbouring bytes of each of its warp's panels, and 4 elements
// of the rotary part.
constexpr int OWN_PANELS = WARP_COLUMNS / PANEL_ELEMENTS, LANE_ELEMENTS = PANEL_ELEMENTS / ROW_LANES;
constexpr int LATENT_CHUNKS = WARP_COLUMNS / ROW_LANES / 8;  // A lane has this many of a row of q.
{% set rotary = shape.key_size > shape.value_size %}
static_assert(COLUMN_WARPS * WARP_COLUMNS == VALUE_SIZE && KEY_SIZE == VALUE_SIZE{{ " + 16 * COLUMN_WARPS" if rotary }}, "the warps cover a key");
{% if rotary %}

// Returns the first of those 4. The tokens that are read at once then lie in different banks.
  {% if shape.cache.template == "one_byte" %}
INLINE u32 rotary_element() { return column_warp() * 16 + lane_in_row() * 4; }
  {% else %}
INLINE u32 rotary_element() { return column_warp() * 8 + lane_in_row() / 2 * 32 + lane() % 2 * 4; }
  {% endif %}
{% endif %}

// A split's q is loaded during the epilogue before it.
struct EarlyQueries {
  uint4 latent[OWN_ROWS][LATENT_CHUNKS] = {};
{% if rotary %}
  uint4 rotary[OWN_ROWS] = {};  // Two lanes share this chunk.
{% endif %}

  template <bool ALIGNED> INLINE void read(const Params& p, const Item& item) {
    for_own_rows([&](int row) {
      const Query *head = query_chunk(p, item, own_row(row), 0), *tail = query_chunk(p, item, own_row(row), p.q_head_end) - p.q_head_end;
      if (!head) return;
      const auto chunk = [&](int column) { return load_query_chunk<ALIGNED>((column < p.q_head_end ? head : tail) + column); };
      const int first = column_warp() * WARP_COLUMNS + lane_in_row() * LANE_ELEMENTS;
#pragma unroll
      for (int i = 0; i < LATENT_CHUNKS; ++i) latent[row][i] = chunk(first + 8 * i / LANE_ELEMENTS * PANEL_ELEMENTS + 8 * i % LANE_ELEMENTS);
{% if rotary %}
      rotary[row] = chunk(VALUE_SIZE + rotary_element() / 8 * 8);
{% endif %}
    });
  }

  INLINE void load(const Params& p, const Item& item) {
    if (p.q_aligned) read<true>(p, item);
  }

  INLINE void stage(const Params&, const Item&) {}
};
