"""RWKV6's time-mix and channel-mix blocks, and the three element-wise ops that they are made of."""

from xqajit.jit.op import Op, register
from xqajit.ops.rwkv_mix.blocks import rwkv6_channel_mix, rwkv6_time_mix
from xqajit.ops.rwkv_mix.call import decay, gate, shift
from xqajit.ops.rwkv_mix.cases import decay_cases, gate_cases, shift_cases
from xqajit.ops.rwkv_mix.plan import plan_decay, plan_gate, plan_shift
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.ops.rwkv_mix.spec import specs as specs
from xqajit.ops.rwkv_mix.weights import ChannelMixWeights, TimeMixWeights

__all__ = ["ChannelMixWeights", "TimeMixWeights", "rwkv6_channel_mix", "rwkv6_time_mix"]

register(Op(RwkvShiftSpec, plan_shift, shift, shift_cases))
register(Op(RwkvDecaySpec, plan_decay, decay, decay_cases))
register(Op(RwkvGateSpec, plan_gate, gate, gate_cases))
