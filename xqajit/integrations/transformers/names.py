"""The names under which transformers knows our attention."""

NAME = "xqajit"
BATCHING_NAME = "xqajit_flash"  # continuous batching hands offsets in place of a mask only to a name with "flash"
