{# The parts of the array that find_prefixes fills and attention reads. xqajit/ops/prefixes/layout.py sizes it. #}
// A group is the sequences that read one prefix together. Each query token of theirs has a place, and a group's places follow
// each other. Unused entries are −1.
constexpr u32 MOST_MEMBER_QUERIES = {{ most_member_queries }};

struct Membership {
  u32 group, first_place;
};

struct Place {
  u32 sequence, row;  // The row counts q's tokens with q_offsets, and the sequence's without.
};

// The array starts with the groups' offsets among the places, which have the form of a ragged batch's.
INLINE auto* prefix_lengths(const Params& p) { return p.prefixes + p.sequences + 1; }
INLINE Membership* memberships(const Params& p) { return (Membership*)(prefix_lengths(p) + p.sequences); }
INLINE Place* places(const Params& p) { return (Place*)(memberships(p) + p.sequences); }

// These are a sequence's query tokens. Offsets are device data, so both numbers may be anything.
struct QueryRows {
  u32 first, count;
};

INLINE QueryRows query_rows_of(const Params& p, u32 sequence) {
  if (!p.q_offsets) return {0, p.most_queries};
  return {u32(p.q_offsets[sequence]), u32(p.q_offsets[sequence + 1]) - p.q_offsets[sequence]};
}

// Returns how many tokens come before all of a sequence's queries. Padding, bad data and prefills have none to share.
INLINE u32 sharable_tokens(const Params& p, u32 sequence, QueryRows rows) {
  const u32 length = p.seq_lens[sequence];
  const bool is_short = rows.count - 1 < min(p.most_queries, MOST_MEMBER_QUERIES);
  return is_short & length >= rows.count & length <= p.capacity ? length - rows.count : 0;
}

// A whole warp calls this. It returns the first column from `from` on where two rows of the table differ, or where `is_page`
// fails, or else `to`. A lane has AT_ONCE columns on their way.
template <u32 AT_ONCE, class Test>
INLINE u32 first_difference(const Params& p, u32 one, u32 other, u32 from, u32 to, Test is_page) {
  const int *ones = p.page_table + one * p.table_stride, *others = p.page_table + other * p.table_stride;
  u32 found = to;
#pragma unroll 1
  for (; from < found; from += 32 * AT_ONCE) {
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; ++i) {
      const u32 column = min(from + 32 * i + lane(), to - 1);
      if (ones[column] != others[column] | !is_page(ones[column])) found = min(found, column);
    }
    found = __reduce_min_sync(ALL_LANES, found);
  }
  return found;
}
