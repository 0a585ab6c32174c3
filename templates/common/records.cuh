{# An fp8_ds_mla record has the e4m3 latent, a float32 scale for each group of it, and the bfloat16 rotary part. #}
[[maybe_unused]] constexpr int LATENT_SIZE = 512, GROUP_SIZE = 128, GROUPS = LATENT_SIZE / GROUP_SIZE, ROTARY_SIZE = 64;
[[maybe_unused]] constexpr int SCALES_AT = LATENT_SIZE, ROTARY_AT = SCALES_AT + 4 * GROUPS;  // These count bytes.
