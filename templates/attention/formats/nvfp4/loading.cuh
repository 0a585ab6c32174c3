{# A token's lanes share out the words of its scales. Where it has fewer words than lanes, they take several passes at once. #}
{% set sides = [("keys", "k", "KeyTile", "KEY_SIZE", "KEY_PADDED"), ("values", "v", "ValueTile", "VALUE_SIZE", "VALUE_PADDED")] %}
constexpr int MOST_WORDS = (KEY_PADDED > VALUE_PADDED ? KEY_PADDED : VALUE_PADDED) / WORD_ELEMENTS;
constexpr int JOINT_PASSES = 2 * MOST_WORDS <= LANES && PAGE_PASSES % 2 == 0 ? 2 : 1, WORD_LANES = LANES / JOINT_PASSES;

// These give a lane's scale word, and by how many passes the lane is ahead.
INLINE u32 word_of(LoadPosition own, int turn) { return turn * WORD_LANES + own.part % WORD_LANES; }
INLINE u32 lead_of(LoadPosition own) { return own.part / WORD_LANES; }

template <class Layout> INLINE u32 place_of_scales(LoadPosition own, int pass, int turn) {
{% if tiling.widens_tiles %}
  return (own.chunk<Layout>(pass) ^ 16) + 4 * turn;  // This space is free until the values are widened.
{% else %}
  return Layout::BYTES + word_of(own, turn) * sizeof(ScaleWords) + 4 * scale_word_of(own.row + (pass + lead_of(own)) * AT_ONCE);
{% endif %}
}

struct Fetch : RowFetch {
  const u8 *k_blocks, *v_blocks;

  INLINE void aim(const Params& p, const Item& item, const Tile& tile) {
    RowFetch::aim(p, item, tile);
    const LoadPosition own;
{% for _, side, _, _, _ in sides %}
    {{ side }}_blocks = start_of(item, p.{{ side }}_blocks + 4 * word_of(own, 0) + lead_of(own) * AT_ONCE * p.{{ side }}_block_strides[1],
        p.{{ side }}_block_strides, own);
{% endfor %}
  }

  // Gives each of this lane's words its pass, its turn, its address, and whether it is to be read.
  template <int SIZE, int PADDED, class Visit>
  INLINE void for_each_word(const Params& p, LoadPosition own, const u8* base, const i64 (&strides)[3], Visit visit) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass += JOINT_PASSES) {
      const u32 lookup = pass / PAGE_PASSES, page = pages.page(lookup), later = pass % PAGE_PASSES * AT_ONCE;
      const u8* from = address(base, strides, page, pages.row(lookup, token + pass * AT_ONCE - later)) + later * strides[1];
#pragma unroll
      for (int turn = 0; turn * WORD_LANES * WORD_ELEMENTS < PADDED; ++turn) {
        const u32 element = word_of(own, turn) * WORD_ELEMENTS;
        if (element < PADDED)
          visit(pass, turn, from + 4 * turn * WORD_LANES, is_live(p, page, pass + lead_of(own)) && (SIZE == PADDED || element < SIZE));
      }
    }
  }
{% for name, side, layout, size, padded in sides %}

  INLINE void copy_{{ name }}(const Params& p, LoadPosition own, int stage) const {
    RowFetch::copy_{{ name }}(p, own, stage);
    for_each_word<{{ size }}, {{ padded }}>(p, own, {{ side }}_blocks, p.{{ side }}_block_strides, [&](int pass, int turn, const u8* from, bool live) {
      copy_async<4>(shared_address({{ name }}_in(stage)) + place_of_scales<{{ layout }}>(own, pass, turn), from, live ? 4 : 0);
    });
  }
{% endfor %}
{% if tiling.prefetches_tiles %}

  INLINE void prefetch(const Params& p, LoadPosition own) const {
    RowFetch::prefetch(p, own);
  {% for _, side, _, size, _ in sides %}
    for_each_word<{{ size }}, {{ size }}>(p, own, {{ side }}_blocks, p.{{ side }}_block_strides, [](int, int, const u8* from, bool live) {
      if (live) prefetch_to_l2(from);
    });
  {% endfor %}
  }
{% endif %}
};
{% if tiling.widens_tiles %}

{% include "attention/formats/in_place.cuh" %}

// A lane has one block of each panel.
template <class Layout, int PADDED> INLINE void widen_blocks(LoadPosition own, int first_pass, u8* memory) {
  constexpr int TURNS = (PADDED / WORD_ELEMENTS + WORD_LANES - 1) / WORD_LANES;
  static_assert(PANEL_ELEMENTS == WORD_ELEMENTS && TURNS <= 4, "a panel has a word of scales, and a chunk holds a lane's");
  u32 words[TURNS] = {};
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn)
    if (word_of(own, turn) * WORD_ELEMENTS < PADDED)
      words[turn] = *reinterpret_cast<const u32*>(memory + place_of_scales<Layout>(own, first_pass, turn));
#pragma unroll
  for (int lead = 0; lead < JOINT_PASSES; ++lead)
    widen_pass<Layout, PADDED / 2, uint2>(own, first_pass + lead, memory, [&](int panel, uint2 block) {
      const u32 word = __shfl_sync(ALL_LANES, words[panel / WORD_LANES], lead * WORD_LANES + panel % WORD_LANES, LANES);
      const u32 scale = widen_scales(__byte_perm(word, 0, 0x11 * own.part)).x;
      return WidePart{times(widen_neighbours(block.x), scale), times(widen_neighbours(block.y), scale)};
    });
}

INLINE void widen_stage(LoadPosition own, int stage) {
#pragma unroll 1
  for (int pass = 0; pass < PASSES; pass += JOINT_PASSES) {
    widen_blocks<KeyTile, KEY_PADDED>(own, pass, keys_in(stage));
    widen_blocks<ValueTile, VALUE_PADDED>(own, pass, values_in(stage));
  }
}
{% endif %}
