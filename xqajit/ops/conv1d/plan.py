from functools import cache

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.conv1d.spec import CausalConv1dSpec
from xqajit.ops.recurrent.batch import Sequences
from xqajit.ops.recurrent.blocks import Numbers, States
from xqajit.runtime.params import Block, Params, Strides, member
from xqajit.runtime.view import View

THREADS = 128
THREAD_CHANNELS = 4
CHUNK_TOKENS = 32


class Convolution(Block):
    x: View = member("const T*")
    x_strides: Strides = member("i64", 2)
    y: View = member("T*")
    y_strides: Strides = member("i64", 2)
    weight: Numbers = member(Numbers)
    bias: Numbers = member(Numbers)
    channels: int = member("int")
    channel_blocks: int = member("u32")
    has_silu: bool = member("int")
    wide: bool = member("int")


@cache
def plan(spec: CausalConv1dSpec, _arch: Arch) -> Plan:
    choices = {"chunk_tokens": CHUNK_TOKENS, "thread_channels": THREAD_CHANNELS}
    context = spec.fields() | choices | {"types": dtypes.FLOATS, "slot_for_each_draft": False}
    params = Params(Convolution, States, Sequences)
    return Plan("conv1d/kernel.cu", "xqajit_causal_conv1d", params, THREADS, context, choices=choices)
