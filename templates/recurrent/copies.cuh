{# Moves a chunk's rows between the caller's arrays and tiles. #}
// The host chunks only arrays whose rows are less than 2^31 elements apart, so this takes one instruction.
template <class Element> INLINE Element* rows_on(Element* address, int rows, int stride) {
  return (Element*)stepped((const u8*)address, rows * sizeof(T), stride);
}

// A thread moves pieces of 16 bytes, and neighbouring lanes go along a row of a panel. This gives a thread's first piece,
// which the functions below take as `rows`.
template <int WIDTH, class Element> INLINE Element* first_own_piece(Element* rows, int stride, u32 copier) {
  constexpr int PANEL = ChunkTile<T, WIDTH>::Layout::PANEL_ROW_BYTES / 16;
  return rows_on(rows, copier / PANEL, stride) + copier % PANEL * 8;
}

// Calls visit(address in the array, offset in the tile, row) for the pieces that this thread has.
template <int WIDTH, int COPIERS, class Element, class Visit>
INLINE void for_own_pieces(Element* rows, int stride, u32 copier, Visit visit) {
  using Layout = typename ChunkTile<T, WIDTH>::Layout;
  constexpr int PANEL = Layout::PANEL_ROW_BYTES / 16, ROWS = COPIERS / PANEL;
  const u32 row = copier / PANEL, own = Layout::chunk(row, copier % PANEL);
  if (ROWS > CHUNK && row >= CHUNK) return;
#pragma unroll
  for (int first = 0; first < CHUNK; first += ROWS)
#pragma unroll
    for (int piece = 0; piece < WIDTH / 8; piece += PANEL) visit((first ? rows_on(rows, first, stride) : rows) + 8 * piece, Layout::moved(own, first, piece), first + row);
}

// Starts the copy. The rows from `count` on become zeros.
template <int WIDTH, int COPIERS>
INLINE void copy_rows(ChunkTile<T, WIDTH>& tile, const T* rows, int stride, u32 count, u32 copier) {
  for_own_pieces<WIDTH, COPIERS>(rows, stride, copier, [&](const T* from, u32 offset, u32 row) {
    copy_async<16>(shared_address(&tile) + offset, from, count == CHUNK || row < count ? 16 : 0);
  });
}

template <int WIDTH, int COPIERS>
INLINE void store_rows(const ChunkTile<T, WIDTH>& tile, T* rows, int stride, u32 count, u32 copier) {
  Run<T, 8> runs[WIDTH / 8];
  int loaded = 0, stored = 0;
  for_own_pieces<WIDTH, COPIERS>(rows, stride, copier, [&](T*, u32 offset, u32) { runs[loaded++].load((const T*)(tile.bytes + offset)); });
  for_own_pieces<WIDTH, COPIERS>(rows, stride, copier, [&](T* to, u32, u32 row) {
    if (const auto run = runs[stored++]; row < count) run.store(to);
  });
}

// Most chunks are whole. Code that knows it needs a third of the instructions for its copies.
template <class Visit> INLINE void with_known_count(Chunk chunk, Visit visit) {
  if (chunk.count < CHUNK) return visit(chunk);
  chunk.count = CHUNK;
  visit(chunk);
}
