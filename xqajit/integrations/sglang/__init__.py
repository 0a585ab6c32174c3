"""The attention backend of SGLang. `xqajit_sglang.py`, beside the package, is the entry point.

`kernels`, `images`, `step` and `layer` import no SGLang.
"""

NAME = "xqajit"
