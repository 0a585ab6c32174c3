{# Gates, parameters and states, whose types are run-time values. #}
// A gate or a parameter may be float32 beside 16-bit tokens, since 16 bits cannot hold a decay just below 1.
struct NumberArray {
  const void* start;
  bool is_float;
  const i64 (&strides)[3];
};
#define NUMBERS(name) NumberArray{p.name, p.name##_is_float != 0, p.name##_strides}

// N neighbouring numbers as memory holds them, so that nothing waits for the load before they are used.
// An array that was not given reads as zeros.
template <int N> struct Numbers {
{% if dtype == "float32" %}
  Run<T, N> run;

  INLINE void load(NumberArray array, i64 at, bool wide = true, int count = N) {
    if (array.start) run.load((const T*)array.start + at, wide, count);
  }
  INLINE void unpack(float (&x)[N]) const { run.unpack(x); }
{% else %}
  // Floats fill both halves. Loads of either type into the same registers would wait for each other.
  Run<T, N> low, high;
  bool is_float = false;

  INLINE void load(NumberArray array, i64 at, bool wide = true, int count = N) {
    const T* from = (const T*)array.start + (at << array.is_float);
    is_float = array.is_float;
    if (array.start) low.load(from, wide, count << is_float);
    if (is_float) high.load(from + N, wide, 2 * count - N);
  }
  INLINE void unpack(float (&x)[N]) const {
    low.unpack(x);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const u32 bits = N == 1 ? low.words[0] | high.words[0] << 16 : (2 * i < N ? low : high).words[i % ((N + 1) / 2)];
      x[i] = is_float ? __uint_as_float(bits) : x[i];
    }
  }
{% endif %}
  INLINE void load(NumberArray array, Token token, int head, int channel = 0, bool wide = true) {
    load(array, token.offset(array.strides, head) + channel, wide);
  }
  INLINE float value() const {
    float x[N];
    unpack(x);
    return x[0];
  }
};

// Calls a function template with a typed pointer to a slot of the state, and then the other arguments. The types are in
// the order of xqajit.dtypes.FLOATS. It is a macro since NVRTC 12 takes no generic lambdas.
#define WITH_STATE(p, slot, function, ...)                                            \
  do {                                                                                \
    const i64 start = (slot) * p.state_strides[0];                                    \
    if (p.state_type == 0) function((f16*)p.state + start, __VA_ARGS__);              \
    else if (p.state_type == 1) function((bf16*)p.state + start, __VA_ARGS__);        \
    else function((float*)p.state + start, __VA_ARGS__);                              \
  } while (false)

enum class Direction { LOAD, STORE };

template <class Stored> INLINE void store_float(Stored* to, float x) { *to = from_float<Stored>(x); }

INLINE float exp_fast(float x) { return exp2_fast(x * LOG2_E); }
INLINE float sigmoid(float x) { return reciprocal_fast(1 + exp_fast(-x)); }
INLINE float softplus(float x) { return max_or_nan(x, 0) + log1pf(exp_fast(-fabsf(x))); }

// Every lane of a group gets the result. The group's lanes differ in the bits from FIRST to below END.
template <int FIRST, int END> INLINE float sum_of_lanes(float x) {
#pragma unroll
  for (int bit = FIRST; bit < END; bit *= 2) x += __shfl_xor_sync(ALL_LANES, x, bit);
  return x;
}
