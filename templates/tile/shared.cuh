{# Tiles in shared memory. Needs ptx/memory.cuh. #}
// A tile's rows consist of 16-byte chunks. It is stored as panels that are PANEL chunks wide, one after the other.
// Within a panel the chunks are swizzled, so that the same chunk of 8 rows covers all banks. TMA and wgmma use this layout.
template <int HEIGHT, int ROW_BYTES, int PANEL = 8> struct Swizzled {
  static_assert(HEIGHT % 8 == 0 && (PANEL == 2 || PANEL == 4 || PANEL == 8), "the swizzle repeats after 8 rows");
  static constexpr int PANEL_ROW_BYTES = PANEL * 16, PANEL_BYTES = HEIGHT * PANEL_ROW_BYTES;
  static constexpr int PANELS = (ROW_BYTES + PANEL_ROW_BYTES - 1) / PANEL_ROW_BYTES, BYTES = PANELS * PANEL_BYTES;

  // These two give an offset in bytes from the tile's start.
  static INLINE u32 chunk(u32 row, u32 chunk) {
    return chunk / PANEL * PANEL_BYTES + row * PANEL * 16 + (chunk ^ row / (8 / PANEL)) % PANEL * 16;
  }
  static INLINE u32 byte(u32 row, u32 byte) { return chunk(row, byte / 16) + byte % 16; }

  // Moves a chunk's offset by a constant multiple of 8 rows and by constant chunks, which mostly fold into the instruction
  // that uses it. Adding the chunks must not carry within a panel.
  static INLINE u32 moved(u32 offset, u32 rows, u32 chunks) {
    return (offset ^ chunks % PANEL * 16) + (chunks / PANEL * PANEL_BYTES + rows * PANEL * 16);
  }
  // This one takes any number of rows, if adding them does not carry within a group of 8.
  static INLINE u32 moved_by_any_rows(u32 offset, u32 rows, u32 chunks) {
    return moved(offset, rows, chunks ^ rows / (8 / PANEL) % PANEL);
  }
};

// A view is the part of a tile of T that starts at a row and a chunk. The product that reads it decides its size.
// It must start at a panel, or, for mma, at a multiple of a power of two chunks that covers all that is read of a row.
// Functions take it by reference. By value, the compiler simplifies the addresses less, and full kernels spill.
template <class T, class Layout> struct TileView {
  u32 address;  // This is the whole tile's start.
  u32 row = 0, chunk = 0;
};

// A tile with its own storage. For wgmma it must be aligned to 1024 bytes, and PANEL must be 8.
template <class T, int ROWS, int COLUMNS, int PANEL = 8> struct alignas(128) SharedTile {
  using Layout = Swizzled<ROWS, COLUMNS * sizeof(T), PANEL>;
  u8 bytes[Layout::BYTES];

  // The elements of one chunk are contiguous, so a vector may be accessed through the first of them.
  INLINE T& at(u32 row, u32 column) { return *reinterpret_cast<T*>(bytes + Layout::byte(row, column * sizeof(T))); }
  INLINE TileView<T, Layout> view(u32 row = 0, u32 column = 0) const {
    return {shared_address(bytes), row, u32(column * sizeof(T) / 16)};
  }
};
