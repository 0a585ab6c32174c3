"""Eight ranks of a server, which know their kernels from the environment alone. Prints what each one did."""

import json
import multiprocessing
import os
import sys
import tempfile
from unittest import mock

import numpy as np

import xqajit
from xqajit import dtypes
from xqajit.jit import render

NOBODY = 65534
SPECS = xqajit.read_manifest(sys.argv[1])


def serve(engine):
    """With equal keys, attention gives the mean of the values."""
    origins = {artifact.origin for artifact in engine.preload(SPECS)}
    bf16 = dtypes.NUMPY["bfloat16"]
    k_cache, v_cache = np.full((2, 1, 16, 1, 64), np.nan, bf16)
    k, v = np.ones((3, 1, 64), bf16), np.repeat(np.array([1, 2, 6], bf16), 64).reshape(3, 1, 64)
    xqajit.append_kv(k, v, k_cache, v_cache, np.arange(3), engine=engine)
    paged = {"k_cache": k_cache, "v_cache": v_cache, "seq_lens": np.int32([3]), "page_table": np.int32([[0]])}
    prefill = xqajit.decode_attention(np.ones((1, 3, 8, 64), bf16), **paged, engine=engine)
    decode = xqajit.decode_attention(np.ones((1, 8, 64), bf16), **paged, engine=engine)
    return {"origins": sorted(origins), "means": [*map(float, prefill[0, :, 0, 0]), float(decode[0, 0, 0])]}


def rank(_):
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    facts = {"root": os.geteuid() == 0, "can_write": os.access(os.environ["HOME"], os.W_OK)}
    return facts | serve(xqajit.Engine(emulator=xqajit.Emulator("sm_90a", sm_count=1)))


if __name__ == "__main__":
    # Python and the checkout may lie where only root can read, so one run loads them before the ranks change user.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, XDG_CACHE_HOME=scratch):
        serve(xqajit.Engine(scratch, emulator=xqajit.Emulator("sm_90a", sm_count=1)))
    render.environment().auto_reload = False
    with multiprocessing.get_context("fork").Pool(8, maxtasksperchild=1) as pool:
        print(json.dumps(pool.map(rank, range(8), chunksize=1)))
