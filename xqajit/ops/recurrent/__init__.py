"""What the delta rule, Mamba2 and RWKV6 share: one recurrence, with the decay's kind and the delta rule as switches."""
