"""Who shares counters and scratch, and for how long."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import cupy
import numpy as np
import pytest

import xqajit
from tests.gpu.arrays import upload
from tests.runtime import probe
from tests.runtime.double.gpu import GLOBAL
from tests.runtime.probe import bound, rows, scaled
from xqajit.ops.merge.reference import merge
from xqajit.ops.rwkv_mix.products import ordered_on
from xqajit.runtime import workspaces
from xqajit.runtime.gpu import gpu_launcher
from xqajit.runtime.record import COUNTER_BYTES


def addresses(gpu, field):
    return [int(launched.params[field]) for launched in gpu.launches]


def capture(stream, *calls):
    with stream:
        stream.begin_capture(GLOBAL)
        results = [call() for call in calls]
        return stream.end_capture(), results


def test_each_stream_has_its_own_counters(gpu):
    x, first, second = upload(rows()), cupy.cuda.Stream(), cupy.cuda.Stream()
    for stream in (0, first, second, first, 1):
        scaled(x, stream=stream)
    null, one, two, one_again, legacy = addresses(gpu, "arrived")
    assert len({null, one, two}) == 3 and (one_again, legacy) == (one, null)


def test_counters_are_kept_for_a_bounded_number_of_streams(gpu, monkeypatch):
    x, kept = upload(rows()), gpu_launcher(0)._workspaces._counters
    monkeypatch.setattr(workspaces, "_QUEUES_KEPT", limit := len(kept) + 1)
    for stream in [cupy.cuda.Stream() for _ in range(4)]:
        with stream:
            used = [upload(np.full(size, 0xFF, np.uint8)) for size in (COUNTER_BYTES, 64, 64)]
            del used  # so that the pool's next blocks are not zero
            launch = bound(x)
            assert all(np.array_equal(out.get(), 2 * rows()) for out in (scaled(x), launch(), launch()))
    assert len(kept) <= limit


def test_the_per_thread_stream_has_counters_for_each_thread_even_one_that_has_ended(gpu):
    x = upload(rows())
    scaled(x, stream=cupy.cuda.Stream.ptds)
    for _ in range(4):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(scaled, x, stream=cupy.cuda.Stream.ptds).result()
    ours, *theirs = addresses(gpu, "partial")
    assert len(set(addresses(gpu, "arrived"))) == 5 and ours not in theirs


@pytest.mark.parametrize("is_bound", [False, True])
def test_graphs_captured_on_one_stream_share_nothing(gpu, is_bound):
    x, stream = upload(rows()), cupy.cuda.Stream()
    call = bound(x) if is_bound else lambda: scaled(x)
    with stream:
        call()
    graphs = [capture(stream, call, call) for _ in range(2)]
    with stream:
        call()
    for field in ("arrived", "partial"):
        _, first, first_again, second, second_again, eager = addresses(gpu, field)
        assert (first, second) == (first_again, second_again)
        assert len({first, second, eager}) == 3
    assert addresses(gpu, "arrived")[0] == addresses(gpu, "arrived")[-1]
    graph, (_, out) = graphs[0]
    graph.launch()
    assert np.array_equal(out.get(), 2 * rows())


def test_the_first_launch_on_a_device_may_be_inside_a_strict_capture(gpu):
    gpu_launcher.cache_clear()
    x, stream = upload(rows(7)), cupy.cuda.Stream()
    graph, (out,) = capture(stream, lambda: bound(x, mapped=True)())
    assert len(gpu.graphs[graph.graph].work) == 1 and gpu.thread.capture_mode == GLOBAL
    for seed in (1, 2):
        x.set(rows(7, seed))
        graph.launch()
        assert np.array_equal(out.get(), 2 * rows(7, seed))


def later_arrays(stream, sizes):
    """What the caller allocates after a capture, from the blocks that were given back in it."""
    with stream:
        return [upload(np.full(size, 7, np.uint8)) for size in sizes for _ in range(4)]


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("parts", [2, 17])
def test_a_graph_keeps_what_a_call_allocated_though_the_caller_drops_it(gpu, new_engine, parts, is_bound):
    rng, stream = np.random.default_rng(0), cupy.cuda.Stream()
    outs, lses = rng.standard_normal((parts, 3, 64)).astype(np.float16), rng.standard_normal((parts, 3), np.float32)
    given = [upload(part) for part in outs], [upload(part) for part in lses], upload(outs[0])
    with stream:
        launch = new_engine.kernel(xqajit.MergeSpec("float16")).bind(*given) if is_bound else None
    graph = capture(stream, launch or partial(xqajit.merge_states, *given, engine=new_engine))[0]
    del launch
    later = later_arrays(stream, [12, 3 * 64 * 4])
    graph.launch()
    assert all((array.get() == 7).all() for array in later)
    assert np.allclose(given[2].get(), merge(outs, lses)[0], atol=2e-3)


def test_a_graph_keeps_the_temporaries_of_a_blocks_products(gpu):
    x, stream = upload(rows()), cupy.cuda.Stream()

    def block():
        with ordered_on(x, stream):
            scaled(x, out=cupy.empty(x.shape, x.dtype))

    graph = capture(stream, block)[0]
    later = later_arrays(stream, [x.nbytes])
    graph.launch()
    assert all((array.get() == 7).all() for array in later)


def test_a_dead_graphs_memory_is_used_again(gpu):
    x, stream, pool = upload(rows()), cupy.cuda.Stream(), cupy.get_default_memory_pool()
    launch, used = bound(x), []
    gc.collect()
    for _ in range(100):
        capture(stream, launch)
        used.append(pool.used_bytes())
    assert len(set(addresses(gpu, "arrived"))) == 1 and used[-1] == used[0]


def test_scratch_outlives_only_a_bound_call_and_layers_share_it(gpu):
    x, out, pool = upload(rows()), upload(rows()), cupy.get_default_memory_pool()
    gc.collect()
    before = pool.used_bytes()
    scaled(x, out=out)
    assert pool.used_bytes() == before
    layers = [bound(x, out=out) for _ in range(3)]
    assert all(launch() is out for launch in layers)
    assert len(set(addresses(gpu, "partial")[1:])) == 1 and pool.used_bytes() > before
    del layers
    assert pool.used_bytes() == before


def test_no_thread_launches_between_the_steps_of_a_call_whose_scratch_it_shares(gpu, monkeypatch):
    prepare, launch, threads = probe._prepare, gpu.launch, []
    monkeypatch.setattr(probe, "_prepare", lambda call, **given: prepare(call, **given) and prepare(call, **given))
    ours, theirs = (bound(upload(rows())) for _ in range(2))

    def interrupted(*arguments):
        launch(*arguments)
        threads.append(threading.get_ident())
        if len(threads) == 1:
            wait([pool.submit(theirs)], timeout=0.5)

    monkeypatch.setattr(gpu, "launch", interrupted)
    with ThreadPoolExecutor(1) as pool:
        ours()
    assert len(set(addresses(gpu, "partial"))) == 1 and threads[0] == threads[1] != threads[2] == threads[3]


def test_a_bound_launch_follows_the_current_stream_unless_it_was_given_one(gpu):
    x, first, second = upload(rows()), cupy.cuda.Stream(), cupy.cuda.Stream()
    free, fixed = bound(x), bound(x, stream=first)
    free()
    with second:
        free()
        fixed()
        free(first)
    assert [launched.stream for launched in gpu.launches] == [0, second.ptr, first.ptr, first.ptr]
    assert len(set(addresses(gpu, "partial"))) == 3
