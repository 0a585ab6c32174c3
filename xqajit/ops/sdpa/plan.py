"""16-bit SDPA is the attention main loop. float32 and odd head sizes take a scalar kernel."""

from functools import lru_cache

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.attention import plan as attention
from xqajit.ops.attention.tiling import round_up
from xqajit.ops.sdpa.spec import SdpaSpec
from xqajit.runtime.params import Params

_THREADS, _LANES_PER_ROW = 128, 8


def plan(spec: SdpaSpec, arch: Arch) -> Plan:
    return _scalar_plan(spec) if spec.why_scalar else attention.plan(spec, arch)


@lru_cache(maxsize=4096)
def _scalar_plan(spec: SdpaSpec) -> Plan:
    shape = spec.shape()
    width = round_up(max(shape.key_size, shape.value_size), 32)
    own_rows, tile = (4, 32) if width <= 128 else (2, 32) if width <= 256 else (1, 16)
    rows = own_rows * _THREADS // _LANES_PER_ROW
    mask = [f"const {dtypes.CUDA.get(shape.mask_dtype, 'u8')}* mask"] if shape.mask_dtype else []
    params = Params(
        *(f"const T* {name}" for name in "qkv"),
        *("T* out", "float* lse", "const float* sinks", *mask),
        *(f"i64 {name}_strides[3]" for name in ("q", "k", "v", "out", "lse", "mask")),
        *("int mask_length", "int queries", "int keys", "int row_tiles", "int causal", "int prefix", "int window"),
        *("float scale", "float softcap"),
    )
    context = {"shape": shape, "types": [spec.dtype], "width": width, "rows": rows, "tile": tile}
    shared_bytes = 4 * ((rows + tile) * (width + 4) + rows * (tile + 4))
    choices = {"family": "scalar", "why": spec.why_scalar, "rows": rows, "tile_tokens": tile}
    return Plan("sdpa/scalar.cu", "xqajit_sdpa_scalar", params, _THREADS, context, shared_bytes, choices)
