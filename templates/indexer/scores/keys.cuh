{# A warp copies its next 32 keys to a stage of its own, while it multiplies the last 32 from registers. #}
constexpr int KEY_CHUNKS = SIZE * sizeof(Stored) / 16;
constexpr int RUN = {{ tiling.run }};  // This many keys are sure to share a page.
constexpr int COPY_BYTES = {{ tiling.copy_bytes }};

// A lane handles the page, the scale and the score of one key. These two map between them, as the Scorer needs.
INLINE int own_key();
INLINE int lane_of(int key);

struct Loader {
  const int* pages;
  int end, page;  // The page is looked up a turn before its copy.
  float scale = 1;

  INLINE Loader(const Params& p, const Item& item, int first, int end) : pages(pages_of(p, item)), end(end) {
    look_up(first);
  }

  INLINE bool has_work(u32 first) const { return first / TOGETHER * TOGETHER < end; }

  INLINE void look_up(int first) {
    const u32 token = first + own_key() / RUN * RUN;
    page = token < end ? pages[token / PAGE] : -1;
  }

  // A run is read to its end, where it may hold anything: no key reaches another's score.
  INLINE void copy(const Params& p, int first) {
    if (!has_work(first)) return;
    const i64 key_stride = {{ "SIZE" if spec.is_packed else "p.cache_strides[1]" }};
    const u32 row = lane() / 8, part = lane() % 8, to = shared_address(shared().keys[warp()]) + KeyTile::chunk(row, part);
    const u8* from;
    u32 size;
#pragma unroll
    for (int pass = 0; pass < WARP_KEYS; pass += 4) {
      const int key = pass + row;
      if (pass % RUN == 0) {
        const int its_page = RUN == WARP_KEYS ? page : __shfl_sync(ALL_LANES, page, lane_of(key));
        size = is_page(p, its_page) ? COPY_BYTES : 0;
        from = p.cache + (size ? its_page : 0) * p.cache_strides[0] + u32(first + key) % PAGE * key_stride + 16 * part;
      } else {
        from += 4 * key_stride;
      }
#pragma unroll
      for (int chunk = 0; chunk < KEY_CHUNKS; chunk += 8)
#pragma unroll
        for (int byte = 0; byte < 16; byte += COPY_BYTES)
          if (chunk + 8 <= KEY_CHUNKS || chunk + part < KEY_CHUNKS)
            copy_async<COPY_BYTES>(KeyTile::moved_by_any_rows(to, pass, chunk) + byte, from + 16 * chunk + byte, size);
    }
    commit_copies();
{% if spec.is_packed %}
    if (is_page(p, page))
      scale = reinterpret_cast<const float*>(p.cache + page * p.cache_strides[0] + PAGE * SIZE)[u32(first + own_key()) % PAGE];
{% endif %}
    look_up(first + WARPS * WARP_KEYS);
  }
};

using Keys = LeftOperand<Operand, WARP_KEYS / 16, SIZE>;

// A stored key is this many times the operand that it widens to.
constexpr float WIDENING_LOSS = {{ 256 if tiling.widens_keys and not arch.has_fp8_cvt else 1 }};

{% if tiling.widens_keys %}
// `widen` converts two of a word's four e4m3 values to f16.
  {% if arch.has_fp8_cvt %}
INLINE u32 widen(u32 bytes, int pair) { return e4m3_to_f16(bytes >> 16 * pair); }
  {% else %}
INLINE u32 widen(u32 bytes, int pair) { return pair ? e4m3_to_small_f16<2, 3>(bytes) : e4m3_to_small_f16<0, 1>(bytes); }
  {% endif %}
// Returns which of 16 elements a column of the operand holds. The queries take the same order, which saves all shuffles.
INLINE constexpr int element_of(int column) { return column % 8 / 2 * 4 + column / 8 * 2 + column % 2; }
{% else %}
INLINE constexpr int element_of(int column) { return column; }
{% endif %}

// Waits for the warp's copy, and leaves its stage free for the next.
INLINE Keys take_keys() {
  const u32 stage = shared_address(shared().keys[warp()]);
  await_copies<0>();
  sync_warp();
{% if tiling.widens_keys %}
  const u32 from = stage + KeyTile::chunk(lane(), 0);
  Keys keys;
#pragma unroll
  for (int step = 0; step < Keys::STEPS; ++step) {
    u32 bytes[4];
    load_matrices(bytes, KeyTile::moved(from, 0, step));
#pragma unroll
    for (int i = 0; i < 8; ++i) keys.x[step][i / 4][i % 4] = widen(bytes[i / 4 * 2 + i % 2], i % 4 / 2);
  }
{% else %}
  const Keys keys = load_left<WARP_KEYS / 16, SIZE>(TileView<Operand, KeyTile>{stage});
{% endif %}
  sync_warp();
  return keys;
}
