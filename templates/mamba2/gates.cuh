// One token's gates. The step Δ is both the strength of its update and the time for which the state decays.
struct HeadGates {
  Numbers<1> dt, bias, a;

  INLINE void load(const Params& p, Token token, int head) {
    dt.load(NUMBERS(dt), token, head), bias.load(NUMBERS(dt_bias), Token{}, head), a.load(NUMBERS(a), Token{}, head);
  }
  INLINE float strength(const Params&) { return softplus(dt.value() + bias.value()); }
  INLINE float log2_decay(const Params& p) { return LOG2_E * (strength(p) * a.value()); }
};

// This much of a token's value goes straight to its output.
INLINE Numbers<1> load_skip(const Params& p, int head) {
  Numbers<1> d;
  d.load(NUMBERS(d), Token{}, head);
  return d;
}
