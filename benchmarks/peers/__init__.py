"""Other libraries' kernels. Whatever can be done before a step, such as planning, is done before the timing."""
