{# A covered sequence's first split joins the prefix's partial result, as it does the sink. #}
struct PrefixResult {
  const float* output = nullptr;  // It is null where there is nothing to join.
  Stats stats = {LOWEST, 0};

  INLINE PrefixResult() {}

  // A call with covers has no window, so only a cover makes an item start after token 0.
  INLINE PrefixResult(const Params& p, const Item& item, Split split, int row) {
    if (!p.covers || !item.low || split.index) return;
    output = carried_row(p, covers(p)[item.index].first_place + query_of(item, row), head_of(item, row));
    stats = *reinterpret_cast<const Stats*>(output + VALUE_SIZE);
  }

  INLINE float weight(Stats total) const { return exp2_fast(stats.x - total.x); }

  template <class Vector> INLINE Vector at(u32 column) const {
    return output && column < VALUE_SIZE ? *reinterpret_cast<const Vector*>(output + column) : Vector{};
  }
};
