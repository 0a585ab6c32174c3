{# This cache format has 16-bit numbers, as the tensor cores take them. docs/kernel.md lists what a format defines. #}
INLINE float key_factor(const Params&, const Item&) { return 1; }
INLINE float value_factor(const Params&, const Item&) { return 1; }
INLINE float2 keys_as_stored(const Params&, const Item&, float2 real) { return real; }
INLINE float2 values_as_stored(const Params&, const Item&, float2 real) { return real; }
