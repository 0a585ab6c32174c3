"""The command line for the GPU double, with tiny batches, a fake clock and plans that go wrong on request.

RIGGED holds, for an op or a number of stages, a launch's milliseconds or its mishap. "None" is for the planner's plan
and all others. A spawned child imports this file too, and so is rigged alike.
"""

import json
import os
import signal
import sys
import time
import traceback
from dataclasses import replace
from types import SimpleNamespace

import xqajit
from tests.runtime.double import gpu
from xqajit.cli import main
from xqajit.emulator import Emulator
from xqajit.tuning import batches, timing, trial

RIGGED = json.loads(os.environ["RIGGED"])
now, replaying, fates = 0.0, False, {}
real = SimpleNamespace(launch=Emulator.launch, program=xqajit.Engine._program_for, seconds=timing.seconds_per_call)


def program_for(engine, spec, arch):
    program, spec = real.program(engine, spec, arch), engine._plans.apply(spec, arch)
    if isinstance(spec, xqajit.DecodeSpec | xqajit.MlaSpec | xqajit.SdpaSpec):
        fates[program.ptx] = RIGGED.get(spec.op) or RIGGED.get(str(spec.stages), RIGGED["None"])
    if getattr(spec, "part", None) == "scan":
        fates[program.ptx] = RIGGED.get(str(spec.stages), RIGGED["None"])
    return program


def launch(emulator, ptx, **arguments):
    global now
    fate = fates.get(ptx, 0)
    if fate == "dies":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fate == "interrupts":
        os.kill(os.getppid(), signal.SIGINT)
    if fate in ("hangs", "interrupts"):
        time.sleep(600)
    at_scale = any(frame.f_code.co_name == "compare" for frame, _ in traceback.walk_stack(None))
    if fate == "idles" or (fate == "idles at scale" and at_scale):
        return
    now += 0 if isinstance(fate, str) else fate / 1000
    if not replaying:
        real.launch(emulator, ptx, **arguments)


def seconds_per_call(*arguments):
    """Replays only move the clock."""
    global replaying
    replaying = True
    try:
        return real.seconds(*arguments)
    finally:
        replaying = False


def tiny_batches(spec):
    return [
        replace(batch, prefixes=tuple(prefix // 128 for prefix in batch.prefixes), queries=min(batch.queries, 40))
        for batch in batches.typical_batches(spec)
    ]


sys.modules["torch"] = None  # tuning must do without it
gpu.time = SimpleNamespace(perf_counter=lambda: now)
gpu._ATTRIBUTES[38] = 4096  # bytes of L2
timing._ROUNDS = 3
batches._RECURRENT_HEADS = batches._FEW_RECURRENT_HEADS = 4
Emulator.launch, xqajit.Engine._program_for = launch, program_for
trial.seconds_per_call, trial.typical_batches = seconds_per_call, tiny_batches

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start without it
    main()
