{# wgmma and tcgen05 read tiles in shared memory through descriptors. Needs tile/shared.cuh and ptx/warpgroup.cuh. #}
// This is a view as the tensor cores read it. The depth runs along its rows, or if it is TRANSPOSED down its columns.
template <class T, class Layout, bool TRANSPOSED = false> struct Descriptor {
  static_assert(Layout::PANEL_ROW_BYTES == 128, "the descriptors state the swizzle of 128 bytes");
  static_assert(sizeof(T) == 2 || !TRANSPOSED, "only 16-bit elements are transposed");
  u32 low;

  // A whole warp calls this. The view starts at a multiple of 8 rows, and at a panel.
  INLINE Descriptor(const TileView<T, Layout>& tile)
      : low(uniform(matrix_descriptor(tile.address + tile.row * 128 + tile.chunk / 8 * Layout::PANEL_BYTES,
                                      TRANSPOSED ? Layout::PANEL_BYTES : 16))) {}

  // Returns how many bytes after the first a step of the depth starts.
  static INLINE constexpr int offset(int step) { return TRANSPOSED ? step * 16 * 128 : step / 4 * Layout::PANEL_BYTES + step % 4 * 32; }

  // Moves the view by a multiple of 8 rows, and by whole panels.
  INLINE Descriptor moved(u32 rows, u32 panels = 0) const {
    Descriptor other = *this;
    other.low += rows * (128 / 16) + panels * (Layout::PANEL_BYTES / 16);
    return other;
  }
};
