{# Widens a tile in place. A thread's 16 elements were copied to the first of the two chunks that their wide form takes. #}
struct WidePart {
  uint4 early, late;
};

// `widen` gets a panel's number and this thread's Part of it, in one pass.
template <class Layout, int PADDED_BYTES, class Part, class Widen>
INLINE void widen_pass(LoadPosition own, int pass, u8* memory, Widen widen) {
  constexpr int PANELS = (PADDED_BYTES + LANES * PART_BYTES - 1) / (LANES * PART_BYTES), BATCH = 4;
  u8 *early = memory + own.chunk<Layout>(pass), *late = memory + (own.chunk<Layout>(pass) ^ 16);
  const auto exists = [&](int panel) {
    return (panel + 1) * LANES * PART_BYTES <= PADDED_BYTES || (panel * LANES + own.part) * PART_BYTES < PADDED_BYTES;
  };
#pragma unroll
  for (int first = 0; first < PANELS; first += BATCH) {
    Part parts[BATCH];
#pragma unroll
    for (int n = 0, panel = first; n < BATCH && panel < PANELS; ++n, ++panel)
      if (exists(panel)) parts[n] = *reinterpret_cast<const Part*>(early + panel * Layout::PANEL_BYTES);
#pragma unroll
    for (int n = 0, panel = first; n < BATCH && panel < PANELS; ++n, ++panel) {
      if (!exists(panel)) continue;
      const WidePart wide = widen(panel, parts[n]);
      *reinterpret_cast<uint4*>(early + panel * Layout::PANEL_BYTES) = wide.early;
      *reinterpret_cast<uint4*>(late + panel * Layout::PANEL_BYTES) = wide.late;
    }
  }
}
