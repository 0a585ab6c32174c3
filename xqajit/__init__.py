"""A kernel factory for LLM inference: spec → CUDA template → NVRTC → cached cubin → launch.

Importing an op registers it with the factory, so these lines are the registry.
"""

from xqajit import integrations as integrations
from xqajit.emulator import Emulator as Emulator
from xqajit.errors import *
from xqajit.jit.artifact import Artifact as Artifact
from xqajit.jit.dispatch import Kernel as Kernel
from xqajit.jit.engine import Engine as Engine
from xqajit.jit.spec import Spec as Spec
from xqajit.models import read_model as read_model
from xqajit.ops.append import *
from xqajit.ops.concat_mla import *
from xqajit.ops.decode import *
from xqajit.ops.merge import *
from xqajit.ops.mla import *
from xqajit.ops.rope import *
from xqajit.ops.rwkv import *
from xqajit.ops.rwkv_mix import *
from xqajit.ops.sdpa import *
from xqajit.selection import read_manifest as read_manifest
