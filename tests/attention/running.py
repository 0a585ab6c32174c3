"""Runs the ops' own cases, which carry their float64 check."""

import pytest

import xqajit
from xqajit.jit.arch import Arch
from xqajit.ops.decode.cases import build


def small(**fields):
    """Most tests share this shape, and so their compiles."""
    return xqajit.DecodeSpec(**{"head_size": 64, "num_q_heads": 8, "num_kv_heads": 2, "dtype": "float16"} | fields)


def sample(spec, lens, counts=1, **options):
    return build(spec, "sample", lens, counts, **options)


def skip_without(family, engine):
    """The GPU check expects these two reasons on GPUs that lack the family."""
    arch = Arch.parse(getattr(engine, "arch", None) or engine.emulator.arch)
    if family == "wgmma" and not arch.has_wgmma:
        pytest.skip("needs Hopper")
    if family == "tcgen05" and not arch.has_tcgen05:
        pytest.skip("needs tensor memory")


def decode(case, engine, **changes):
    return xqajit.decode_attention(**case.arguments | changes, engine=engine)


def check(case, engine, function=xqajit.decode_attention):
    result = function(**case.arguments, engine=engine)
    assert case.error(result, case.arguments) <= case.tolerance
    return result


def profiled(case, engine, function=xqajit.decode_attention):
    with engine.emulator.profile() as profile:
        check(case, engine, function)
    return profile
