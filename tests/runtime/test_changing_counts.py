"""New counts get the launches and the errors that the op's body would give, cheaply and in bounded memory."""

import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import xqajit
from benchmarks.report.host_time import DryEngine, as_default, changing_counts
from benchmarks.report.interfaces import ADAPTERS, OPS, Counts, VllmLayer, VllmRecurrentLayer
from tests.runtime.recorder import Recorder
from xqajit.integrations.serving.calls import LayerCall
from xqajit.jit import dispatch, formulas, op


def edgy_counts(seed, steps):
    draw = random.Random(seed)
    for _ in range(steps):
        tokens, requests, most, columns = (
            draw.choice([0, 1, *[draw.randint(2, top)] * 6]) for top in (300, 80, 40, 99)
        )
        yield Counts(draw.choice([tokens, tokens, requests * most % 300]), requests, most, columns)


def python_calls(call):
    events = []
    sys.setprofile(lambda _frame, event, _value: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize(
    "arch", ["sm_90a", *(pytest.param(arch, marks=pytest.mark.slow) for arch in ("sm_80", "sm_100"))]
)
@pytest.mark.parametrize("name", OPS)
def test_a_formula_gives_the_launches_of_the_body(name, arch):
    serving = Recorder(arch)
    for counts in edgy_counts(name + arch, 40):
        call = OPS[name](counts)
        assert serving.outcome(call) == Recorder(arch).outcome(call), counts
    assert serving.bodies_run < 36


@pytest.mark.parametrize("op", ["gated_delta_rule", pytest.param("mamba2", marks=pytest.mark.slow)])
def test_a_recurrent_vllm_layer_gets_the_launches_of_the_body_without_its_views(op):
    serving = Recorder()
    layer = VllmRecurrentLayer(serving, op)
    for counts in [*edgy_counts(0, 12)] * 2:
        fresh = Recorder()
        assert serving.outcome(layer.mixed(counts)) == fresh.outcome(VllmRecurrentLayer(fresh, op).mixed(counts)), (
            counts
        )


def test_a_vllm_layer_gets_the_launches_of_the_body():
    serving = Recorder()
    layer = VllmLayer(serving)
    for counts in edgy_counts(0, 60):
        fresh = Recorder()
        assert serving.outcome(layer.mixed(counts)) == fresh.outcome(VllmLayer(fresh).mixed(counts)), counts


@pytest.mark.parametrize("name", OPS | ADAPTERS)
def test_no_interface_runs_the_body_for_each_count(name):
    engine = Recorder()
    for counts in changing_counts(30):
        assert not isinstance(engine.outcome((OPS | ADAPTERS)[name](counts)), str)
    assert engine.bodies_run <= 6


def test_every_op_is_timed():
    timed = {interface(Counts(4, 2, 3, 8)).func for interface in OPS.values()}
    assert timed == {each.function for each in op.OPS.values()}


def test_layers_of_many_shapes_keep_their_formulas(monkeypatch):
    """Together they have more than one shape may keep."""

    def bodies_run(columns):
        before = engine.bodies_run
        for requests, tokens, most in (1, 1, 1), (5, 5, 1), (5, 20, 4), (1, 90, 90), (5, 94, 90), (5, 14, 10):
            batch = {"page_table": np.empty((requests, columns), "i4"), "q_offsets": np.empty(requests + 1, "i4")}
            for heads in 2, 4, 6, 8:
                q, lengths = np.empty((tokens, heads, 64), "f2"), np.empty(requests, "i4")
                call = partial(xqajit.decode_attention, q, cache, cache, lengths, max_q_len=most, **batch)
                assert engine.outcome(call) == Recorder().outcome(call)
        return engine.bodies_run - before

    monkeypatch.setattr(formulas, "_FORMULAS_KEPT", 8)
    engine, cache = Recorder(), np.empty((4, 16, 2, 64), "f2")
    assert [bodies_run(columns) for columns in range(5, 9)][-1] == 0


def test_a_count_that_only_one_branch_pins_still_varies_in_the_others():
    def body(sizes):
        ((count,),) = sizes
        runs.append(count)
        return [len(range(count))] if count < 5 else [count]

    known, runs = formulas.Formulas(), []
    for count in range(1, 20):
        assert [*(known.recipe(sizes := ((count,),)) or known.learn(sizes, body))] == [count]
    assert len(runs) == 5


def test_a_vllm_call_takes_tensors_of_another_rank():
    def layer():
        engine = Recorder()
        return engine, LayerCall(engine, xqajit.decode_attention, lambda: {"seq_lens": None})

    def outcome(engine, call, shape):
        cache = torch.empty(2, 9, 2, shape[-1]).half()
        return engine.outcome(lambda: call({"q": torch.empty(shape).half(), "k_cache": cache, "v_cache": cache}))

    serving = layer()
    for shape in (2, 3, 4, 64), (2, 4, 4, 128), (2, 4, 64), (2, 4, 128), (2, 5, 4, 64):
        assert outcome(*serving, shape) == outcome(*layer(), shape) and serving[0].noted


def test_a_steps_first_layer_makes_few_more_calls_than_a_later_one():
    layer = VllmLayer(Recorder())
    extra = [python_calls(call) - python_calls(call) for call in map(layer.mixed, changing_counts(15))]
    assert np.median(extra) < 150


def test_every_option_of_attention_follows_the_counts():
    def call(batch, count, length):
        q, caches = np.empty((batch, count, 8, 64), "f2"), np.empty((batch, length, 2, 2, 64), "f2")
        new, lse = np.empty((2, batch, count, 2, 64), "f2"), np.empty((8, batch, count), "f4").transpose(1, 2, 0)
        options = {"k_new": new[0], "v_new": new[1], "rope": rope, "positions": np.empty((batch, count), "i8")}
        options |= {"window": np.int64(length // 2), "lookahead": count, "lse": lse, "out": q}
        options |= {"variant": biased, "variant_args": (np.empty((count, length), "f4"), batch)}
        return lambda: xqajit.decode_attention(q, caches[:, :, 0], caches[:, :, 1], None, **options)

    rope, biased = xqajit.Rope(64), xqajit.Variant(score=lambda s, b, h, q, k, bias, n: s + n * bias[q, k])
    serving, draw = Recorder(), random.Random(0)
    for _ in range(40):
        step = call(draw.randint(2, 9), draw.randint(3, 8), draw.randint(10, 900))
        assert serving.outcome(step) == Recorder().outcome(step) and serving.noted
    assert serving.bodies_run < 15


def test_an_overlap_is_refused_for_any_count():
    memory, rope, engine, draw = np.zeros((60, 4, 16), "f4"), xqajit.Rope(16), Recorder(), random.Random(0)
    for _ in range(300):
        count, (x_row, out_row), out_head = draw.randint(2, 20), draw.choices(range(0, 40, 4), k=2), draw.randrange(3)
        x, out = memory[x_row : x_row + count, :2], memory[out_row : out_row + count, out_head : out_head + 2]
        in_place = (x_row, 0) == (out_row, out_head)
        outcome = engine.outcome(lambda: xqajit.apply_rope(x, np.zeros(count, "i4"), rope, out=out))  # noqa: B023
        assert ("out overlaps x" in outcome) == (np.shares_memory(x, out) and not in_place)
    assert engine.bodies_run <= 3


def test_rows_that_only_a_larger_count_makes_overlap_are_refused():
    def outcome(tokens):
        out = as_strided(memory, (tokens, 2, 16), (64, 8 * 64, 4))
        return engine.outcome(lambda: xqajit.apply_rope(x[:tokens], np.zeros(tokens, "i4"), rope, out=out))

    memory, x, rope, engine = np.zeros(999, "f4"), np.zeros((9, 2, 16), "f4"), xqajit.Rope(16), Recorder()
    assert ["own rows overlap" in outcome(tokens) for tokens in (3, 4, 8, 9, 5)] == [False, False, False, True, False]


@pytest.mark.parametrize(
    ("message", "tokens", "lengths", "most"),
    [("seq_lens has shape", 50, 3, 9), ("max_q_len=-1", 50, 2, -1), ("tokens in a row", 2**28, 2, 9)],
)
def test_a_check_still_holds_after_a_formula_has_served(message, tokens, lengths, most):
    def outcome(tokens, lengths, most):
        q, cache = torch.empty(1, 8, 64).half().expand(tokens, 8, 64), torch.empty(2, 9, 2, 64).half()
        batch = {"q_offsets": torch.empty(3).int(), "max_q_len": most}
        return engine.outcome(lambda: xqajit.decode_attention(q, cache, cache, torch.empty(lengths).int(), **batch))

    engine = Recorder()
    assert not any(isinstance(outcome(30 + step, 2, 9 + step), str) for step in range(4)) and engine.bodies_run == 2
    assert message in outcome(tokens, lengths, most)


@pytest.mark.slow
def test_memory_levels_off_over_20000_varied_steps():
    """Without launches, through a vLLM layer and through a stand-in. It counts Python's blocks of memory."""

    def blocks_after(steps):
        for _ in range(steps):
            requests, prompt = draw.randint(1, 256), draw.choice([1, 4, draw.randint(1, 2048), draw.randint(1, 2048)])
            tokens = requests * prompt if prompt <= 4 else requests - 1 + prompt
            counts = Counts(tokens, requests, prompt, draw.randint(1, 512))
            layer.mixed(counts)()
            ADAPTERS["`flash_attn_varlen_func`"](counts)()
        gc.collect()
        return sys.getallocatedblocks()

    engine, layer, draw = DryEngine(), VllmLayer(DryEngine()), random.Random(0)
    with as_default(engine):
        start, half, end = blocks_after(100), blocks_after(9900), blocks_after(10000)
    assert end - half < 0.05 * (half - start)
    assert len(list(engine._artifacts)) < 10


def test_threads_that_share_an_engine_each_get_the_launches_of_their_own_counts(monkeypatch):
    class Shared(Recorder):
        def __init__(self):
            super().__init__()
            self._finish = lambda recipe, *_: [(step.program, step.grid, step.scalars) for step in recipe._steps]

    monkeypatch.setattr(dispatch, "_RECIPES_KEPT", 16)
    calls = [*map(OPS["`decode_attention`, mixed batch"], edgy_counts(0, 40))]
    shared, expected, interval = Shared(), [call(engine=Shared()) for call in calls], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert [*pool.map(lambda call: call(engine=shared), calls * 5)] == expected * 5
    finally:
        sys.setswitchinterval(interval)
