"""Plan to CUDA source."""

from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has them inside the package, a checkout beside it.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"
_OPTIONS: dict[str, Any] = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "keep_trailing_newline": True,
}

COMPILED: dict[str, tuple[str, bytes]] = {}  # by template: the checksum of its source, and Jinja's code for it
STAMP = repr((MAGIC_NUMBER, jinja2.__version__, _OPTIONS, dtypes.CUDA)).encode()  # all else that decides that code


class _Bytecode(jinja2.BytecodeCache):
    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        return name

    def load_bytecode(self, bucket: Bucket) -> None:
        checksum, code = COMPILED.get(bucket.key, ("", b""))
        if checksum == bucket.checksum:
            bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        COMPILED[bucket.key] = bucket.checksum, bucket.bytecode_to_string()


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), bytecode_cache=_Bytecode(), **_OPTIONS)
    jinja.filters["cuda"] = dtypes.CUDA.__getitem__
    return jinja


def render(plan: Plan, arch: Arch) -> str:
    template = environment().get_template(plan.template)
    return template.render(plan.context, arch=arch, entry=plan.entry, threads=plan.threads, params=plan.params.cuda())
