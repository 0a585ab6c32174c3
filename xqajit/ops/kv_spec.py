"""The fields that describe a cache of keys and values, for the specs that read or write one."""

from xqajit import dtypes
from xqajit.jit.spec import Spec
from xqajit.ops.cache_formats import FORMATS, NVFP4


class KeysAndValuesSpec(Spec):
    head_size: int
    v_size: int | None  # None is head_size
    dtype: str
    kv_dtype: str | None  # None is dtype

    def _check_cache(self, types: tuple[str, ...] = dtypes.HALVES) -> None:
        self._integer("head_size", 8, 512, multiple_of=8)
        if self.v_size is not None:
            self._integer("v_size", 8, 512, multiple_of=8)
        self._set("v_size", None if self.v_size == self.head_size else self.v_size)
        self._dtype("dtype", types)
        self._dtype("kv_dtype", (self.dtype, *dtypes.QUANTIZED, NVFP4), self.dtype)
        stored = FORMATS[self.kv_dtype or self.dtype]
        stored.check_head("head_size", self.head_size)
        stored.check_head("v_size", self.v_size or self.head_size)
