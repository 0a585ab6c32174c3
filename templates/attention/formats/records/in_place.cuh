{# A token's four lanes each take one of its scales, into a chunk that is free until the latent is widened. #}
{% set rotary = shape.key_size > 512 %}
static_assert(LANES == GROUPS && PANEL_ELEMENTS == ROTARY_SIZE, "a lane has a scale, and the rotary part a panel");
constexpr int LATENT_PANELS = LATENT_SIZE / PANEL_ELEMENTS;

struct Fetch : RowFetch {
  INLINE void copy_keys(const Params& p, LoadPosition own, int stage) const {
    for_each_pass(p, k, p.k_strides, [&](int pass, const u8* from, bool live) {
      const u32 early = shared_address(keys_in(stage)) + own.chunk<KeyTile>(pass), late = early ^ 16, size = live ? 16 : 0;
      copy_row<KeyTile, LATENT_SIZE, LATENT_SIZE>(own, early, from, live);
      copy_async<4>(late, from + SCALES_AT - own.part * (PART_BYTES - 4), size / 4);
{% if rotary %}
      from += ROTARY_AT + own.part * PART_BYTES;
      copy_async<16>(early + LATENT_PANELS * KeyTile::PANEL_BYTES, from, size);
      copy_async<16>(late + LATENT_PANELS * KeyTile::PANEL_BYTES, from + 16, size);
{% endif %}
    });
  }
};

{% include "attention/formats/in_place.cuh" %}

// Rewrites this thread's 16 wide elements of a panel, a pair at a time.
template <class Edit> INLINE void edit_part(LoadPosition own, int pass, int panel, u8* memory, Edit edit) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint4& x = *reinterpret_cast<uint4*>(memory + panel * KeyTile::PANEL_BYTES + (own.chunk<KeyTile>(pass) ^ half * 16));
    x = {edit(x.x), edit(x.y), edit(x.z), edit(x.w)};
  }
}

INLINE void widen_stage(LoadPosition own, int stage) {
  u8* keys = keys_in(stage);
  const auto of_group = [](int panel) { return panel * PANEL_ELEMENTS / GROUP_SIZE; };
#pragma unroll 1
  for (int pass = 0; pass < PASSES; ++pass) {
    const float scale = *reinterpret_cast<const float*>(keys + (own.chunk<KeyTile>(pass) ^ 16));
    u32 scales[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) scales[group] = __shfl_sync(ALL_LANES, prepare_scale(scale), group, LANES);
    widen_pass<KeyTile, LATENT_SIZE, uint4>(own, pass, keys, [&](int panel, uint4 bytes) {
      u32 x[8];
      widen_latents(x, bytes, scales[of_group(panel)]);
      return WidePart{ {x[0], x[1], x[2], x[3]}, {x[4], x[5], x[6], x[7]} };
    });
{% if shape.cache.operand == "bfloat16" %}
    if (!__any_sync(ALL_LANES, shortfall_of(scale) != 1)) continue;
#pragma unroll 1
    for (int panel = 0; panel < LATENT_PANELS; ++panel) {
      const float left = __shfl_sync(ALL_LANES, shortfall_of(scale), of_group(panel), LANES);
      edit_part(own, pass, panel, keys, [&](u32 pair) { return multiply<bf16>(pair, pack2<bf16>(left, left)); });
    }
{% elif rotary %}
    edit_part(own, pass, LATENT_PANELS, keys, rotary_operand);
{% endif %}
  }
}
