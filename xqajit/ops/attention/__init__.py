"""The attention main loop that decode, MLA and SDPA share: its shape, tiling, plan and launch."""
