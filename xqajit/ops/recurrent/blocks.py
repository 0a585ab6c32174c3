"""The members of the recurrent kernels' argument structs."""

from xqajit import dtypes
from xqajit.runtime.params import Block, Strides, member
from xqajit.runtime.view import View


class Numbers(Block):
    """A gate or a parameter, which may be float32 beside 16-bit tokens. templates/recurrent/numbers.cuh reads it."""

    view: View | None = member("const void*", name="{}")
    is_float: bool = member("int", name="{}_is_float")
    strides: Strides = member("i64", 3, name="{}_strides")  # of the sequence, the token and the head

    @classmethod
    def of(cls, view: View | None, strides: Strides) -> "Numbers":
        return cls(view=view, is_float=view is not None and view.dtype == "float32", strides=strides[:3])

    @classmethod
    def of_heads(cls, view: View | None) -> "Numbers":
        """The same for every token."""
        return cls.of(view, (0, 0, view.strides[0]) if view else ())


def number_types(tokens: View) -> list[str]:
    return list(dict.fromkeys([tokens.dtype, "float32"]))


class Tokens(Block):
    q: View = member("const T*")
    k: View = member("const T*")
    v: View = member("const T*")
    y: View = member("T*")
    q_strides: Strides = member("i64", 3)
    k_strides: Strides = member("i64", 3)
    v_strides: Strides = member("i64", 3)
    y_strides: Strides = member("i64", 3)
    heads: int = member("u32")
    group: int = member("u32")  # the heads that share one of k's
    scale: float = member("float")
    wide: bool = member("int")


class States(Block):
    """One kernel serves every type and layout of a state, since a server's choice is not in a model's config."""

    state: View = member("void*")
    state_strides: Strides = member("i64", 4)
    state_type: int = member("int")
    state_is_wide: bool = member("int")

    @classmethod
    def of(cls, view: View, strides: Strides, is_wide: bool = False) -> "States":
        return cls(state=view, state_strides=strides, state_type=dtypes.FLOATS.index(view.dtype), state_is_wide=is_wide)


class Chunks(Block):
    shortest_chunked: int = member("u32")  # a sequence of fewer tokens goes token by token
    summaries: View | None = member("u8*")
    places: int = member("u32")  # of chunks, for each head
    totals_offset: int = member("i64")  # of the decays over whole chunks, behind the summaries
    marks_offset: int = member("i64")  # of templates/recurrent/growth.cuh, behind those
    may_grow: bool = member("int")
    block_heads: int = member("u32")


class Segments(Block):
    """How the scan may cut long sequences. Without `handovers` it cuts none."""

    handovers: View | None = member("u8*")
    counters: View | None = member("u32*")
    most_cuts: int = member("u32")  # in all sequences together
    log2_shortest_segment: int = member("u32")  # in chunks
    sm_count: int = member("u32")
