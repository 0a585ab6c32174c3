{# Tracks a position in the ring of stages. Each warp that goes round the ring keeps its own. #}
struct Ring {
  u32 stage = 0, parity = 0;
  u32 handed = 0;  // This is the parity of the weights that one warpgroup hands to the other.
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};
