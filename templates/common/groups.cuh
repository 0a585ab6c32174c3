{# COLUMNS neighbouring threads take a group of one token's heads. #}
struct Group {
  u32 token, index;  // The index counts within the token.
  bool exists;
};

INLINE Group this_group(const Params& p) {
  const u32 in_block = threadIdx.x / COLUMNS, group = blockIdx.x * (THREADS / COLUMNS) + in_block;
  const u32 token = group / p.groups_per_token;
  return {token, group - token * p.groups_per_token, in_block < THREADS / COLUMNS && token < p.tokens};
}
