from collections.abc import Iterable
from functools import cache
from typing import Any

from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.rwkv import batch
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.runtime.params import Params

THREADS = 128
MIXES = 5
ACTIVATIONS = ("tanh", "squared_relu", "sigmoid", "silu")


@cache
def plan_shift(spec: RwkvShiftSpec, arch: Arch) -> Plan:
    fields = [
        *("const T* x", "i64 x_strides[2]", "T* state", "i64 state_stride", "T* out", "i64 out_stride"),
        *(f"const T* lerp{mix}" for mix in range(MIXES)),
        *("const T* extra", "i64 extra_strides[2]", "int mixes", "int size", "int update"),
        *batch.DECLARATIONS,
    ]
    return _plan("shift", spec.dtype, fields, mixes=MIXES)


@cache
def plan_decay(spec: RwkvDecaySpec, arch: Arch) -> Plan:
    fields = ["u32 size", "u32 head_size", "u32 group", "int forget_keys"]
    for name in "rkvw":
        fields += [f"const T* {name}", f"i64 {name}_stride", f"const T* {name}_bias"]
        fields.append(f"{'float' if name == 'w' else 'T'}* {name}_out")
    return _plan("decay", spec.dtype, fields)


@cache
def plan_gate(spec: RwkvGateSpec, arch: Arch) -> Plan:
    fields = [
        *("const T* x", "i64 x_stride", "const T* y", "i64 y_stride", "const T* weight", "const T* bias", "T* out"),
        *("u32 rows", "int size", "int activation", "float epsilon"),
        *("int group_size", "float inverse_group_size", "u32 groups_per_row", "u32 lanes"),
    ]
    return _plan("gate", spec.dtype, fields, activations=ACTIVATIONS)


def _plan(step: str, dtype: str, fields: Iterable[str], **context: Any) -> Plan:
    context |= {"dtype": dtype, "types": {dtype}}
    return Plan(f"rwkv_mix/{step}.cu", f"xqajit_rwkv_{step}", Params(*fields, "int wide"), THREADS, context)
