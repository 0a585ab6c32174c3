{# Widens the words that one ldmatrix brings: 16 tokens by 64 elements, in four matrices. #}
struct Widener {
  u32 scales[4];  // Each matrix has a pair of scales.

  template <class Words> static INLINE Words words_at(const u8* scales, int first, u32 token, int element) {
    return *reinterpret_cast<const Words*>(reinterpret_cast<const ScaleWords*>(scales)[element / WORD_ELEMENTS] + first + scale_word_of(token));
  }
  INLINE Wide scaled(int matrix, uint4 pairs) const {
    const uint4 x = times(pairs, scales[matrix]);
    return {x.x, x.y, x.z, x.w};
  }
};

// A lane's word is half a block of one token.
struct KeyWidener : Widener {
  INLINE KeyWidener(const u8* keys, int token, int element) {
    const uint2 words = words_at<uint2>(keys + KeyTile::BYTES, token, lane() / 4, element);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint2 x = widen_scales(__byte_perm(half ? words.y : words.x, 0, lane() & 2 ? 0x3311 : 0x2200));
      scales[2 * half] = x.x, scales[2 * half + 1] = x.y;
    }
  }
  INLINE Wide widen(int matrix, u32 word) const { return scaled(matrix, widen_keys(word)); }
};

// A lane's word is four columns of two tokens.
struct ValueWidener : Widener {
  INLINE ValueWidener(const u8* values, int token, int element) {
    const uint4 words = words_at<uint4>(values + ValueTile::BYTES, token, lane() % 4 * 2, element);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint2 x = widen_scales(__byte_perm(half ? words.y : words.x, half ? words.w : words.z, lane() & 16 ? 0x7351 : 0x6240));
      scales[half] = x.x, scales[half + 2] = x.y;
    }
  }
  INLINE Wide widen(int matrix, u32 word) const { return scaled(matrix, widen_apart(word)); }
};
