{# Defines what all token sources know of a cache. Needs token_in_page. #}
INLINE bool is_page(const Params& p, int page) { return u32(page) < p.pages; }

// Returns an offset in bytes, which is also the unit of the strides over pages, tokens and heads.
INLINE i64 cache_offset(const Item& item, const i64 (&strides)[3], int page, int token) {
  return page * strides[0] + token_in_page(token) * strides[1] + kv_head(item) * strides[2];
}

// Returns the end of the tokens below `high` that are read from the cache.
INLINE int stored_end(const Params& p, const Item& item, int high) {
  if (is_appending(p)) return min(high, prefix_of(p, item));
  return high;
}

// The workers divide the numbers from `low` to `high` among themselves. The last warps go first, since the first ones prepare
// q.
template <class Test> INLINE bool any_between(int low, int high, Test test) {
  bool found = false;
#pragma unroll {{ 4 if not shape.tokens.in_order or tiling.tiled or (shape.page_run or 16) < 16 else 1 }}
  for (int i = low + (WORKERS - 1 - thread()); i < high; i += WORKERS) found |= test(i);
  return found;
}

// The splits of an item divide those numbers among themselves.
INLINE int2 part_of_split(const Item& item, Split split, int low, int high) {
  const int each = parts_of(high - low, item.tiles);
  return {low + split.begin * each, min(high, low + split.end * each)};
}

template <class Test> INLINE bool any_in_split(const Item& item, Split split, int low, int high, Test test) {
  const int2 part = part_of_split(item, split, low, high);
  return any_between(part.x, part.y, test);
}
