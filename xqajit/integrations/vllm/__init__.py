"""vLLM's backends XQAJIT, XQAJIT_MLA and XQAJIT_MLA_SPARSE, which `xqajit_vllm` registers.

`startup` also takes over a model's recurrent layers. `kernels` imports no vLLM, so that `xqajit warm` runs without it.
"""
