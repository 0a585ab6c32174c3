"""A small kernel that uses all that the runtime offers: strides, a scalar, scratch, counters and shared memory."""

from functools import cache

import numpy as np

from xqajit.jit import nvrtc
from xqajit.jit.dispatch import Dispatcher
from xqajit.jit.engine import Engine
from xqajit.jit.function import op_function
from xqajit.memory import TensorMap
from xqajit.runtime.formula import Lazy
from xqajit.runtime.params import Block, Params, member
from xqajit.runtime.record import Program, Step
from xqajit.runtime.view import array

SHARED_BYTES = 64 * 1024


class Probe(Block):
    scale: float = member("float")
    strides: list = member("i64", 2)
    x: object = member("const float*")
    out: object = member("float*")
    partial: object = member("float*")
    arrived: object = member("u32*")


PARAMS = Params(Probe)
SOURCE = """
typedef long long i64;
typedef unsigned u32;
%s
struct __align__(64) Map { char opaque[128]; };

// out = scale * x, through shared memory and scratch. The last block to arrive writes every row.
extern "C" __global__ void probe(const __grid_constant__ Params p %s) {
  extern __shared__ float row[];
  int lane = threadIdx.x;
  row[lane + 16000] = p.scale * p.x[blockIdx.x * p.strides[0] + lane];
  __syncthreads();
  p.partial[blockIdx.x * 4 + 3 - lane] = row[16003 - lane];
  __threadfence();
  __syncthreads();
  if (lane == 0) row[0] = atomicInc(p.arrived, gridDim.x - 1);
  __syncthreads();
  if (row[0] != gridDim.x - 1) return;
  __threadfence();
  for (int i = 0; i < gridDim.x; i++) p.out[i * p.strides[1] + lane] = p.partial[i * 4 + lane];
}
"""


@cache
def program(arch, mapped):
    source = SOURCE % (PARAMS.cuda(), ", const __grid_constant__ Map map" * mapped)
    built = nvrtc.compile_source(source, arch)
    return Program(f"probe {arch} {mapped}", "probe", source, built.ptx, built.cubin, 4, SHARED_BYTES, PARAMS.dtype)


@op_function
def scaled(call, x, scale=2.0, out=None, mapped=False, **_):
    return _prepare(call, x=x, scale=scale, out=out, mapped=mapped)


def _prepare(call, x, scale, out, mapped):
    x = array("x", x, ["float32"], ["rows", 4])
    out = call.empty("out", x.shape, "float32") if out is None else array("out", out, [x.dtype], x.shape, written=True)
    call.allow_in_place(out, x)
    views = {"x": x, "out": out, "partial": call.scratch(4 * x.size), "arrived": call.counters}
    tensor_map = TensorMap(16, 4, (4, x.shape[0]), (4 * x.strides[0],), (4, 1), 32)
    pointers, scalars = PARAMS.pack([Probe(**views, scale=scale, strides=[x.strides[0], out.strides[0]])])
    call.steps.append(
        Step(
            program=program(call.arch, mapped),
            grid=(x.shape[0], 1, 1),
            pointer_block=PARAMS.pointer_block,
            pointer_indices=tuple(view.address_index for view in pointers),
            scalars=scalars,
            tensor_maps=((x.address_index, tensor_map),) * mapped,
            list_views=Lazy(tuple(views.values())),
            written=frozenset(view.address_index for view in views.values() if view is not x),
        )
    )
    return out


def rows(count=3, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 4), np.float32)


def bound(x, **options):
    """What `Kernel.bind` does, for a kernel that has no spec."""
    engine = Engine()
    return scaled(x, **options, engine=Dispatcher(engine._launcher_for, engine._program_for, engine._plans, bind=True))
