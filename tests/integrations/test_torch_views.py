"""Under torch.compile, a call writes the layer of the pool that it is given, and copies no cache."""

import pytest
import torch

import xqajit
from tests.conftest import KERNELS
from xqajit.integrations import torch_views
from xqajit.integrations.torch import handle

PAGE = (16, 1, 16)
NEW, SLOTS = torch.randn(2, 1, 1, 16, generator=torch.Generator().manual_seed(0)).half(), torch.tensor([17])
# A layer's shape before the page, how the caller splits it into inputs, and how the compiled function splits those.
LAYOUTS = {
    "interleaved": ((4, 2), lambda layer: layer.unbind(1), lambda k, v: (k, v)),
    "halves": ((2, 4), lambda layer: layer.unbind(0), lambda k, v: (k, v)),
    "split inside": ((4, 2), lambda layer: [layer], lambda layer: (layer[:, 0], layer[:, 1])),
    "sliced inside": ((8,), lambda layer: [layer], lambda layer: (layer[:4], layer[4:])),
    "interleaved, then sliced": ((4, 2), lambda layer: layer.unbind(1), lambda k, v: (k[1:], v[1:])),
}
needs_tested_release = pytest.mark.skipif(not torch_views.is_tested_release(), reason="these calls are refused")


class Watching(xqajit.Emulator):
    def launch(self, ptx, **options):
        self.seen += [buffer.address for buffer in options["buffers"] if buffer.name in ("k_cache", "v_cache")]
        super().launch(ptx, **options)


@pytest.fixture
def watched():
    """An engine's handle, and the addresses of the caches that its kernels get."""
    emulator = Watching("sm_90a")
    emulator.seen = []
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield handle(xqajit.Engine(cache_dir=KERNELS, emulator=emulator)), emulator.seen


def check_layers(watched, layout, *, in_place=True, **options):
    (engine, seen), (shape, outside, inside) = watched, LAYOUTS[layout]

    def step(*inputs):
        caches = inside(*inputs)
        torch.ops.xqajit.append_kv(*NEW, *caches, SLOTS, engine=engine)
        table, length = torch.tensor([[1]], dtype=torch.int32), torch.tensor([2], dtype=torch.int32)
        return torch.ops.xqajit.decode_attention(NEW[0], *caches, length, page_table=table, engine=engine)

    compiled = torch.compile(step, fullgraph=True, **options)
    for layer in 1, 2, 0:
        pool, expected = torch.zeros(2, 3, *shape, *PAGE).half()
        wanted = step(*outside(expected[layer]))
        seen.clear()
        assert compiled(*outside(pool[layer])).equal(wanted)
        assert pool.equal(expected) and pool[layer].any()
        assert not in_place or seen == [cache.data_ptr() for cache in inside(*outside(pool[layer]))] * 2


@needs_tested_release
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_backend_that_copies_still_writes_each_layer(watched, layout):
    check_layers(watched, layout, in_place=False, backend="aot_eager")


@needs_tested_release
@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inductor_writes_each_layer_in_place_with_one_graph(watched, layout, dynamic):
    with torch.compiler.config.patch(recompile_limit=1 + dynamic):  # a dynamic offset of 0 is a case of its own
        check_layers(watched, layout, dynamic=dynamic)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "halves"])
def test_an_untested_release_refuses_what_it_may_get_wrong(watched, monkeypatch, layout):
    monkeypatch.setattr(torch_views, "TESTED_RELEASES", ("0.0",))
    with pytest.raises(RuntimeError, match="take the views inside"):
        check_layers(watched, layout, backend="aot_eager")


def test_an_untested_release_serves_views_that_lie_apart(watched, monkeypatch):
    monkeypatch.setattr(torch_views, "TESTED_RELEASES", ("0.0",))
    check_layers(watched, "halves", in_place=False, backend="aot_eager")


def test_inputs_that_truly_overlap_are_refused(watched):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(layer, keys, values):
        copied = layer + 1
        torch.ops.xqajit.append_kv(*NEW, keys, values, SLOTS, engine=watched[0])
        return copied

    layer = torch.zeros(4, 2, *PAGE).half()
    with pytest.raises(RuntimeError, match="take the views inside"):
        step(layer, *layer.unbind(1))
    assert not layer.any()


def test_graphs_without_our_ops_keep_torchs_own_rules(watched):
    check_layers(watched, "halves", in_place=False, backend="aot_eager")
    whole = torch.zeros(4)
    doubled = torch.compile(lambda whole, part: (part.add_(1), 2 * whole)[1], fullgraph=True, backend="aot_eager")
    assert doubled(whole, whole[:2]).tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("part", [lambda pool: pool[1, :, :2], lambda pool: pool[0, :, :2], lambda pool: (pool + 1)[1]])
@pytest.mark.parametrize("is_taken_inside", [False, True])
def test_views_of_a_part_of_a_pool_of_bytes_are_refused(watched, mode, part, is_taken_inside):
    def step(given):
        layer = (part(given) if is_taken_inside else given).view(torch.float16)
        torch.ops.xqajit.append_kv(*NEW, layer[:, 0], layer[:, 1], SLOTS, engine=watched[0])

    with mode(), pytest.raises(RuntimeError, match="that type outside"):
        pool = torch.zeros(3, 4, 3, 16, 1, 32, dtype=torch.uint8)
        torch.compile(step, fullgraph=True)(pool if is_taken_inside else part(pool))


@pytest.mark.slow
@pytest.mark.parametrize("is_typed_inside", [False, True])
def test_a_pool_of_bytes_that_is_typed_as_a_whole_is_written_in_its_own_place(watched, is_typed_inside):
    def step(pool):
        layer = pool.view(torch.float16)[1]
        torch.ops.xqajit.append_kv(*NEW, layer[:, 0], layer[:, 1], SLOTS, engine=watched[0])

    pool, expected = (torch.zeros(3, 4, 2, 16, 1, 32, dtype=torch.uint8) for _ in range(2))
    step(expected)
    torch.compile(step, fullgraph=True)(pool if is_typed_inside else pool.view(torch.float16))
    assert pool.equal(expected) and pool.any()
