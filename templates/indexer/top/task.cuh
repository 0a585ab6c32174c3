{# A split is the part of a row that one block takes. A row's splits go to neighbouring blocks, one each. #}
struct Split {
  int index, count;

  // More splits would be smaller than a share or than MOST_SLOTS, or would leave the last block more than they save it.
  INLINE Split(const Params& p, const Share& share, const Item& row) : index(row.start >= share.from ? 0 : -1), count(1) {
    if (row.visible <= HELD || row.cost() < 2 * share.size) return;
    const u32 size = share.size, affordable = min(u32(row.cost()) / size, row.visible / MOST_SLOTS);
    count = min(affordable, u32(sqrt_fast(row.visible / p.k) + 1e-3f));
    if (count > 1) index = row.start > share.from ? -1 : u32(share.from - row.start) / size;
  }
  INLINE bool is_own() const { return u32(index) < count; }
  INLINE u32 first_block() const { return blockIdx.x - index; }
  INLINE int begin(int total) const { return total / count * index; }
  INLINE int end(int total) const { return index + 1 < count ? total / count * (index + 1) : total; }
};

constexpr int NO_TASK = -1;  // This stands in place of a count.

struct Task {
  const float* scores;
  const int* pages;
  int* out;
  Split split;
  int begin, count;            // The task covers these positions.
  int first_entry, end_entry;  // The splits divide the table's entries among themselves, to test them.
};

// One thread finds the next task for the block.
INLINE void find_task(const Params& p, Share& saved, Task& task) {
  Share share = saved;
  task.count = NO_TASK;
#pragma unroll 1
  for (Item row; share.next(p, row);) {
    const Split split(p, share, row);
    if (!split.is_own()) continue;
    const int begin = split.begin(row.visible), entries = (row.length - 1) / p.page_size + 1;
    task = {p.scores + row_offset(p.score_strides, row, row.query) + begin, pages_of(p, row),
            p.out + row_offset(p.out_strides, row, row.query), split,
            begin, split.end(row.visible) - begin, split.begin(entries), split.end(entries)};
    saved = share;
    return;
  }
}
