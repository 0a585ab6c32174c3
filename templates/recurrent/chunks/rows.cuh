// What has been taken out of a thread's two rows of scores.
struct Rows {
  float unit[2], query_factor[2] = {1, 1}, key_factor[2] = {1, 1};

{% if delta %}
  // Scales the scores as if the keys had unit length. The block's threads call this once, and it has a barrier.
  INLINE void normalize(const Params& p, Scores& scores, const float (&query_squares)[2], const float (&key_squares)[2]) {
    __shared__ __align__(8) float key_factors[CHUNK];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      query_factor[row] = inverse_length(p, sum_of_lanes<1, 4>(query_squares[row]));
      key_factor[row] = inverse_length(p, sum_of_lanes<1, 4>(key_squares[row]));
      if (lane() % 4 == 0) key_factors[own_token(row)] = key_factor[row];
    }
    __syncthreads();
    for_own_squares([&](int distance) {
      const ColumnValues factors(key_factors, distance);
      for_elements([&](int row, int i) {
        scores.at[distance].of_queries.at(row, i) *= factors.at[i];
        scores.at[distance].of_keys.at(row, i) *= factors.at[i] * key_factor[row];
      });
    });
  }

{% endif %}
  // Brings each row's largest score to between 64 and 128, which leaves float16 room on both sides.
  INLINE void take_units(Scores& scores) {
    float largest[2] = {};
    for_own_squares([&](int distance) {
      for_elements([&](int row, int i) { largest[row] = fmaxf(largest[row], fabsf(scores.at[distance].of_queries.at(row, i))); });
    });
    unit[0] = unit_of_row(largest[0]) / 64, unit[1] = unit_of_row(largest[1]) / 64;
    for_own_squares([&](int distance) {
      for_elements([&](int row, int i) { scores.at[distance].of_queries.at(row, i) *= inverse_of_unit(unit[row]); });
    });
  }
};
