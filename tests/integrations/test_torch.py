"""Each custom op: its declarations, and its results under torch.compile against the plain function's."""

import copy
import inspect
import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves

import xqajit
from tests.marks import slow
from xqajit.integrations.torch import handle

ROPE = xqajit.Rope(16)
ops = torch.ops.xqajit


def half(*shape):
    return torch.randn(shape).half()


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def caches():
    return {"k_cache": half(2, 16, 1, 16), "v_cache": half(2, 16, 1, 16)}


def decode(**more):
    return {"q": half(1, 2, 16), **caches(), "seq_lens": integers(9), "page_table": integers([1]), "window": 5, **more}


def append():
    return decode(k_new=half(1, 1, 16), v_new=half(1, 1, 16), rope=ROPE)


def mla():
    tables = {"seq_lens": integers(5), "page_table": integers([0])}
    return {"q": half(1, 2, 576), "kv_cache": half(1, 16, 576), **tables, "scale": 0.05}


def sparse():
    return {"q": half(1, 2, 16), **caches(), "slots": integers([17, -1, 3])}


def sparse_mla():
    return {"q": half(1, 2, 64), "kv_cache": half(1, 16, 64), "slots": integers([7, 3]), "scale": 0.1, "v_size": 32}


def sdpa():
    return {
        "q": half(1, 1, 2, 16).transpose(1, 2),
        "k": half(1, 1, 5, 16),
        "v": half(1, 1, 5, 8),
        "causal": "bottom_right",
    }


def rotation():
    return {"x": half(2, 3, 16).transpose(0, 1), "positions": integers(4, 0, 9), "rope": ROPE}


def whole_page(**more):
    """So that every score is written."""
    return {**more, "seq_lens": integers(16), "page_table": integers([0])}


def recurrence(**more):
    inputs = {name: torch.rand(1, 2, 1, 32) for name in "rkvw"}
    return {**inputs, **more, "state": torch.randn(1, 1, 32, 32)}


CASES = {
    "decode_attention": decode,
    "decode_attention_lse": decode,
    "decode_attention_append": append,
    "decode_attention_append_lse": append,
    "mla_decode": mla,
    "mla_decode_lse": mla,
    "sparse_attention": sparse,
    "sparse_attention_lse": sparse,
    "sparse_mla": sparse_mla,
    "sparse_mla_lse": sparse_mla,
    "sdpa": sdpa,
    "sdpa_lse": sdpa,
    "merge_states": lambda: {"outs": [half(2, 2, 16), half(2, 2, 16)], "lses": [torch.randn(2, 2), torch.randn(2, 2)]},
    "apply_rope": rotation,
    "apply_rope_": rotation,
    "rope_qkv": lambda: {
        "qkv": half(1, 4, 16),
        "positions": integers(3),
        "rope": ROPE,
        "num_q_heads": 2,
        "num_kv_heads": 1,
    },
    "append_kv": lambda: {"k": half(1, 1, 16), "v": half(1, 1, 16), **caches(), "slots": integers(17)},
    "append_mla": lambda: {
        "latent": half(1, 512),
        "k_rope": half(1, 64),
        "kv_cache": half(1, 4, 576),
        "slots": integers(2),
    },
    "append_index": lambda: {"k": half(1, 16), "k_cache": half(1, 4, 16), "slots": integers(2)},
    "index_scores": lambda: whole_page(q=half(1, 2, 16), weights=torch.randn(1, 2), k_cache=half(1, 16, 16)),
    "top_slots": lambda: whole_page(scores=torch.randn(1, 16), k=3, page_size=16),
    "find_prefixes": lambda: {"seq_lens": integers(513, 513), "page_table": integers([4, 1], [4, 2]), "page_size": 512},
    "concat_mla_k": lambda: {"k": half(2, 2, 24), "k_nope": half(2, 2, 16), "k_rope": half(2, 1, 8)},
    "wkv6": lambda: recurrence(u=torch.randn(1, 32)),
    "gated_linear_attention": lambda: recurrence(scale=0.5),
    "gated_delta_rule": lambda: {
        **{name: torch.rand(1, 2, 1, 16) for name in "qkv"},
        **{"g": -torch.rand(1, 2, 1), "beta": torch.rand(1, 2, 1), "state": torch.randn(2, 1, 16, 16)},
        **{"state_slots": integers([1, 0]), "accepted": integers(2), "normalize": True},
    },
    "mamba2": lambda: {
        **{name: torch.rand(1, 2, 1, 16) for name in "xbc"},
        **{"dt": torch.rand(1, 2, 1), "a": -torch.rand(1), "state": torch.randn(1, 1, 16, 16), "seq_lens": integers(2)},
    },
    "causal_conv1d": lambda: {
        "x": torch.rand(1, 2, 8),
        "weight": torch.rand(8, 2),
        "state": torch.rand(1, 1, 8),
        "activation": None,
    },
}


@pytest.fixture(scope="module")
def host(emulated):
    return emulated(sm_count=1)


def for_op(arguments, engine):
    return (
        copy.deepcopy(arguments)
        | {"engine": handle(engine)}
        | ({"rope": handle(arguments["rope"])} if "rope" in arguments else {})
    )


def function_of(name):
    return getattr(xqajit, name.removesuffix("_lse").removesuffix("_append").removesuffix("_"))


def by_function(name, arguments, engine):
    options = {"return_lse": True} if name.endswith("_lse") else {"out": arguments["x"]} if name.endswith("_") else {}
    return function_of(name)(**arguments, **options, engine=engine)


@pytest.mark.parametrize("name", [slow(name) if f"{name}_lse" in CASES else name for name in CASES])
def test_an_op_keeps_its_declarations_and_compiles_whole(host, name):
    torch.manual_seed(0)
    op, arguments = getattr(ops, name).default, CASES[name]()
    torch.library.opcheck(op, (), for_op(arguments, host))

    given = for_op(arguments, host)
    torch.compiler.reset()
    result = torch.compile(lambda given: op(**given), fullgraph=True, backend="aot_eager")(given)
    expected = by_function(name, arguments, host)
    if op._schema.returns:
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    for key, written in arguments.items():
        assert not torch.is_tensor(written) or written.equal(given[key]), key


@pytest.mark.slow
@pytest.mark.parametrize("name", ["apply_rope", "apply_rope_", "rope_qkv", "append_kv", "decode_attention_append"])
def test_an_op_takes_three_position_axes(host, monkeypatch, name):
    rope, plain = xqajit.Rope(16, axes=[0, 1, 2, 1] * 2), CASES[name]
    positions = torch.randint(99, (3, 3 if name.startswith("apply") else 1))
    assert len({handle(each) for each in (ROPE, rope, xqajit.Rope(16, axes=[2] * 8))}) == 3
    monkeypatch.setitem(CASES, name, lambda: plain() | {"rope": rope, "positions": positions})
    test_an_op_keeps_its_declarations_and_compiles_whole(host, name)


@pytest.mark.parametrize("name", CASES)
def test_an_op_marks_what_it_writes_as_changed(host, name):
    op, given = getattr(ops, name).default, for_op(CASES[name](), host)
    before = {key: value._version for key, value in given.items() if torch.is_tensor(value)}
    op(**given)
    written = {argument.name for argument in op._schema.arguments if argument.alias_info}
    assert {key for key, version in before.items() if given[key]._version != version} == written & set(before)


@pytest.mark.parametrize("name", ["apply_rope", "merge_states", "decode_attention_append"])
@pytest.mark.parametrize("compiled", [False, True])
def test_backward_through_an_op_raises(host, name, compiled):
    def call(given):
        return tree_leaves(getattr(ops, name)(**given))[0]

    given = for_op(CASES[name](), host)
    tree_leaves(given)[0].requires_grad_()
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=f"{name}.* has no gradient"):
        (torch.compile(call, backend="aot_eager") if compiled else call)(given).sum().backward()


def test_every_op_has_a_case():
    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("xqajit::")}
    assert defined == {f"xqajit::{name}" for name in CASES}


def test_every_argument_of_a_function_reaches_an_op():
    names = {}
    for name in CASES:
        names.setdefault(function_of(name), set()).update(a.name for a in getattr(ops, name).default._schema.arguments)
    for function, declared in names.items():
        assert set(inspect.signature(function).parameters) - declared <= {"out", "lse", "return_lse", "stream"}, (
            function
        )


def test_tensor_scales_and_an_fp8_result(host):
    arguments = decode() | {name: cache.to(torch.float8_e4m3fn) for name, cache in caches().items()}
    out = torch.empty(1, 2, 16, dtype=torch.float8_e4m3fn)
    xqajit.decode_attention(**arguments, k_scale=0.5, v_scale=2.0, out_scale=0.25, out=out, engine=host)
    scales = {"k_scales": torch.tensor([0.5]), "v_scale": 2.0, "out_scales": torch.tensor([0.25])}
    given = for_op(arguments, host) | scales | {"out_dtype": out.dtype}
    torch.library.opcheck(ops.decode_attention.default, (), given, test_utils="test_faketensor")
    assert ops.decode_attention(**given).float().equal(out.float())
    with pytest.raises(xqajit.InputError, match="both given"):
        ops.decode_attention(**given, k_scale=0.5)


@pytest.mark.slow
def test_an_fp8_q_gives_bfloat16(host):
    arguments = decode()
    arguments |= {name: arguments[name].to(torch.float8_e4m3fn) for name in ("q", *caches())}
    given = for_op(arguments, host) | {"q_scales": torch.tensor([0.5])}
    torch.library.opcheck(ops.decode_attention.default, (), given, test_utils="test_faketensor")
    assert ops.decode_attention(**given).equal(xqajit.decode_attention(**arguments, q_scale=0.5, engine=host))


@pytest.mark.slow
def test_block_scales_are_read_and_written(host):
    caches = {f"{side}_cache": torch.zeros(1, 16, 1, 32, dtype=torch.uint8) for side in "kv"}
    caches |= {f"{side}_block_scales": torch.zeros(1, 16, 1, 4, dtype=torch.uint8) for side in "kv"}
    new = {"k_new": half(1, 1, 64), "v_new": half(1, 1, 64), "kv_dtype": "nvfp4"}
    given = for_op({"q": half(1, 2, 64), "seq_lens": integers(1), "page_table": integers([0])} | caches | new, host)
    torch.library.opcheck(ops.decode_attention_append.default, (), given)
    out = torch.compile(lambda given: ops.decode_attention_append(**given), fullgraph=True, backend="aot_eager")(given)
    assert given["v_block_scales"][0, 0].all() and (out - new["v_new"]).norm() < 0.2 * out.norm()


def test_mla_takes_q_in_two_parts(host):
    whole = for_op(mla(), host)
    parts = whole | {"q": whole["q"][..., :512], "q_rope": whole["q"][..., 512:]}
    assert ops.mla_decode(**parts).equal(ops.mla_decode(**whole))


def test_handles():
    assert handle(xqajit.Rope(16)) == handle(ROPE) != handle(xqajit.Rope(16, style="gptj"))
    with pytest.raises(xqajit.InputError, match="handle"):
        ops.apply_rope(half(1, 1, 16), integers(0), "neox")


def test_adapters_load_on_demand():
    check = "import sys, xqajit; xqajit.integrations; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_a_plain_function_in_compiled_code_runs_outside_the_graph(emulated):
    engine, rope = emulated(), xqajit.Rope(8)

    def rotate(x):
        return xqajit.apply_rope(x + 1, torch.arange(len(x)), rope, engine=engine) * 2

    compiled = torch.compile(rotate, backend="aot_eager")
    for x in torch.randn(3, 2, 8), torch.randn(5, 2, 8):
        assert compiled(x).equal(rotate(x))


@pytest.mark.slow
def test_inductor_writes_a_view_in_its_place_when_sizes_are_dynamic(host):
    engine, new = handle(host), half(1, 1, 16)

    @torch.compile(fullgraph=True)
    def store(layers, new, slots):
        ops.append_kv(new, new, layers[1, 0], layers[1, 1], slots, engine=engine)

    for pages in 4, 5:  # the second size makes it dynamic
        expected = (layers := torch.zeros(3, 2, pages, 16, 1, 16).half()).clone()
        expected[1, :, 0, 1] = new
        with torch.compiler.config.patch(force_disable_caches=True):
            store(layers, new, integers(1))
        assert layers.equal(expected)
