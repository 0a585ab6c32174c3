{# What all token sources know of a cache. Needs token_in_page. #}
INLINE bool is_page(const Params& p, int page) { return u32(page) < p.pages; }

// In bytes, as the strides over pages, tokens and heads are.
INLINE i64 cache_offset(const Item& item, const i64 (&strides)[3], int page, int token) {
  return page * strides[0] + token_in_page(token) * strides[1] + kv_head(item) * strides[2];
}

// Of the tokens below `high`, those from here on are not read from the cache.
INLINE int stored_end(const Params& p, const Item& item, int high) {
  if (is_appending(p)) return min(high, prefix_of(p, item));
  return high;
}

// The workers divide the numbers from `low` to `high`, the last warps first, since the first prepare q.
template <class Test> INLINE bool any_between(int low, int high, Test test) {
  bool found = false;
#pragma unroll {{ 4 if not shape.tokens.in_order or tiling.tiled or (shape.page_run or 16) < 16 else 1 }}
  for (int i = low + (WORKERS - 1 - thread()); i < high; i += WORKERS) found |= test(i);
  return found;
}

// The pieces of an item divide those numbers among themselves.
template <class Test> INLINE bool any_in_piece(const Item& item, Piece piece, int low, int high, Test test) {
  const int each = parts_of(high - low, item.tiles);
  return any_between(low + piece.begin * each, min(high, low + piece.end * each), test);
}
