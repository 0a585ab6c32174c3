"""What any server's backend needs, whichever server it is.

`kernels` lists the kernels that a layer launches, for start-up and for `xqajit warm --for`, and imports no torch.
`calls` makes a layer's calls cheap by examining its fixed arguments once.
`prefixes` and `spans` prepare a step's shared prefixes and its images.
"""
