{# Two warpgroups take turns at the tensor cores (ping-pong), so that one's softmax runs during the other's products. #}
struct Turns {
  u32 group;
  bool has_partner;

  INLINE Turns(const Item& item, u32 group) : group(group), has_partner(ROW_GROUPS > 1 && uniform(rows_of(item) > WARPGROUP_ROWS)) {}

  // A turn also brings the warpgroup's own warps together.
  INLINE void await() const {
    if (has_partner) barrier<WORKERS>(TURN_BARRIER + group);
  }
  INLINE void pass() const {
    if (has_partner) arrive_at_barrier<WORKERS>(TURN_BARRIER + (group ^ 1));
  }

  // The first warpgroup opens a split, and the second closes it.
  INLINE void await_first() const {
    if (group) await();
  }
  INLINE void pass_last() const {
    if (!group) pass();
  }
};
