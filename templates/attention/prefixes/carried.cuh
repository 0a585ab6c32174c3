{# The prefix pass leaves a partial result for each place and head, which the launches after it carry on from. #}
// A cover says which of a sequence's first tokens the prefix pass has attended to, and where the results are.
struct Cover {
  int tokens;
  u32 first_place;
};

INLINE Cover* covers(const Params& p) { return static_cast<Cover*>(p.covers); }

// A row has the output, which is not yet divided by the sum, and then the softmax's statistics.
INLINE float* carried_row(const Params& p, u32 place, int head) { return p.carried + (u64(place) * Q_HEADS + head) * p.carried_stride; }
