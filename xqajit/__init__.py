"""A kernel factory for LLM inference: spec → CUDA template → NVRTC → cached cubin → launch.

Importing an op registers it with the factory, so these lines are the registry.
"""

from typing import TYPE_CHECKING, Any

from xqajit import integrations as integrations
from xqajit.errors import *
from xqajit.jit.artifact import Artifact as Artifact
from xqajit.jit.dispatch import Kernel as Kernel
from xqajit.jit.engine import Engine as Engine
from xqajit.jit.spec import Spec as Spec
from xqajit.models import read_model as read_model
from xqajit.ops.append import *
from xqajit.ops.concat_mla import *
from xqajit.ops.conv1d import *
from xqajit.ops.decode import *
from xqajit.ops.delta_rule import *
from xqajit.ops.indexer import *
from xqajit.ops.mamba2 import *
from xqajit.ops.merge import *
from xqajit.ops.mla import *
from xqajit.ops.prefixes import *
from xqajit.ops.rope import *
from xqajit.ops.rwkv import *
from xqajit.ops.rwkv_mix import *
from xqajit.ops.sdpa import *
from xqajit.ops.sparse import *
from xqajit.ops.variant import *
from xqajit.selection import read_manifest as read_manifest

__version__ = "0.3.0"

if TYPE_CHECKING:
    from xqajit.emulator import Emulator as Emulator
else:
    __all__ = [*(name for name in dir() if name[0] != "_" and name not in ("Any", "TYPE_CHECKING")), "Emulator"]

    def __getattr__(name: str) -> Any:
        """A process that only uses a GPU never imports the emulator."""
        if name not in ("Emulator", "emulator"):
            raise AttributeError(f"module 'xqajit' has no attribute {name!r}")
        import xqajit.emulator

        return xqajit.emulator if name == "emulator" else xqajit.emulator.Emulator
