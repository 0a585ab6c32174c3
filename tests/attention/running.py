"""Runs the ops' own cases, which carry their float64 check."""

import xqajit
from xqajit.ops.decode.cases import build


def small(**fields):
    """Most tests share this shape, and so their compiles."""
    return xqajit.DecodeSpec(**{"head_size": 64, "num_q_heads": 8, "num_kv_heads": 2, "dtype": "float16"} | fields)


def sample(spec, lens, counts=1, **options):
    return build(spec, "sample", lens, counts, **options)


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
