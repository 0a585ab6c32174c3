from collections.abc import Sequence
from functools import cache

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.recurrent.batch import Sequences
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.runtime.params import Block, Params, Strides, member
from xqajit.runtime.view import View

THREADS = 128
MIXES = 5
ACTIVATIONS = ("tanh", "squared_relu", "sigmoid", "silu")


class Shift(Block):
    x: View = member("const T*")
    x_strides: Strides = member("i64", 2)
    state: View = member("T*")
    state_stride: int = member("i64")
    out: View = member("T*")
    out_stride: int = member("i64")
    lerps: Sequence[View] = member("const T*", MIXES)
    extra: View | None = member("const T*")
    extra_strides: Strides = member("i64", 2)
    mixes: int = member("int")
    size: int = member("int")
    update: bool = member("int")
    wide: bool = member("int")


class Biased(Block):
    x: View = member("const T*", name="{}")
    stride: int = member("i64", name="{}_stride")
    bias: View | None = member("const T*", name="{}_bias")


class Decay(Block):
    r: Biased = member(Biased)
    k: Biased = member(Biased)
    v: Biased = member(Biased)
    w: Biased = member(Biased)
    r_out: View | None = member("T*")
    k_out: View | None = member("T*")
    v_out: View | None = member("T*")
    w_out: View = member("float*")
    size: int = member("u32")
    head_size: int = member("u32")
    group: int = member("u32")
    forget_keys: bool = member("int")
    wide: bool = member("int")


class Gate(Block):
    x: View = member("const T*")
    x_stride: int = member("i64")
    y: View | None = member("const T*")
    y_stride: int = member("i64")
    weight: View | None = member("const T*")
    bias: View | None = member("const T*")
    out: View = member("T*")
    rows: int = member("u32")
    size: int = member("int")
    activation: int = member("int")
    epsilon: float = member("float")
    group_size: int = member("int")
    inverse_group_size: float = member("float")
    groups_per_row: int = member("u32")
    lanes: int = member("u32")
    wide: bool = member("int")


@cache
def plan_shift(spec: RwkvShiftSpec, _arch: Arch) -> Plan:
    return _plan("shift", spec.dtype, Params(Shift, Sequences), mixes=MIXES, slot_for_each_draft=False)


@cache
def plan_decay(spec: RwkvDecaySpec, _arch: Arch) -> Plan:
    return _plan("decay", spec.dtype, Params(Decay))


@cache
def plan_gate(spec: RwkvGateSpec, _arch: Arch) -> Plan:
    return _plan("gate", spec.dtype, Params(Gate), activations=ACTIVATIONS)


def _plan(step: str, dtype: str, params: Params, **context: object) -> Plan:
    return Plan(
        f"rwkv_mix/{step}.cu", f"xqajit_rwkv_{step}", params, THREADS, context | {"dtype": dtype, "types": {dtype}}
    )
