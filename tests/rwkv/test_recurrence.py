import numpy as np
import pytest

import xqajit
from tests.rope.streaming import ARCHS, accesses, assert_close, check_cases, draw, profiled, scattered
from xqajit import InputError, RwkvSpec, SpecError
from xqajit.ops.cases import relative_error
from xqajit.ops.rwkv.reference import rwkv
from xqajit.ops.rwkv_mix import specs

SPECS = [
    RwkvSpec(32),
    RwkvSpec(32, kind="gla"),
    RwkvSpec(48, "float16", "gla"),
]


def recur(*arguments, **options):
    y, states = rwkv(*arguments, **options)
    return y, states[-1]


def arrays(leading, pool, heads=2, size=32):
    rng = np.random.default_rng(0)
    r, k, v = rng.standard_normal((3, *leading, heads, size), np.float32)
    w, u = rng.random(r.shape, np.float32), rng.standard_normal((heads, size), np.float32)
    return r, k, v, w, u, rng.standard_normal((pool, heads, size, size), np.float32)


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_edge_cases(engine, spec):
    check_cases(engine, spec)


@pytest.mark.parametrize("seed", range(6))
def test_any_strides_with_grouped_heads(engine, seed):
    rng = np.random.default_rng(seed)
    r, k, v = (draw(rng, (2, 10, heads, 32), "float32") for heads in (4, 2, 2))
    w, state = scattered(rng, rng.random(r.shape, np.float32)), draw(rng, (2, 4, 32, 32), "float32")
    want = [recur(*row, scale=32**-0.5) for row in zip(r, k, v, w, state, strict=True)]
    y = xqajit.gated_linear_attention(r, k, v, w, state, engine=engine)
    for got, wanted in zip((y, state), zip(*want, strict=True), strict=True):
        assert_close(got, np.array(wanted))


def test_a_prefill_has_the_bits_of_its_decode_steps(engine):
    *tokens, u, state = arrays((1, 11), 1)
    stepped = state.copy()
    whole = xqajit.wkv6(*tokens, u, state, engine=engine)
    steps = [xqajit.wkv6(*(x[:, t : t + 1] for x in tokens), u, stepped, engine=engine) for t in range(11)]
    assert np.hstack(steps).tobytes() == whole.tobytes() and stepped.tobytes() == state.tobytes()


@pytest.mark.parametrize("leading", [(0, 3), (2, 0)])
def test_no_tokens(engine, leading):
    *inputs, state = arrays(leading, leading[0])
    before = state.copy()
    assert xqajit.wkv6(*inputs, state, engine=engine).shape == inputs[0].shape and (state == before).all()


@pytest.mark.parametrize("tokens", [1, 20])
def test_state_and_tokens_move_once_in_wide_accesses(emulated, tokens):
    *inputs, _, state = arrays((2, tokens), 2, size=64)
    profile = profiled(emulated, xqajit.gated_linear_attention, *inputs, state)
    assert profile.global_bytes_read == state.nbytes + sum(x.nbytes for x in inputs) and not profile.bank_conflicts
    assert accesses(profile, "ld") == accesses(profile, "st") == {16}
    stores = sum(count for opcode, count in profile.opcodes.items() if opcode.startswith("st.global"))
    assert 512 * stores <= state.nbytes + 2 * inputs[0].nbytes


def test_a_kernel_is_called_like_the_function_of_its_kind(emulated):
    *tokens, u, state = arrays((1, 2), 1)
    wkv6, gla = (emulated().kernel(spec) for spec in SPECS[:2])
    assert_close(wkv6(*tokens, u, state.copy())[0], recur(*(x[0] for x in tokens), state[0], u)[0])
    assert_close(gla(*tokens, state.copy(), scale=1)[0], recur(*(x[0] for x in tokens), state[0])[0])
    with pytest.raises(TypeError, match="gated_linear_attention"):
        gla(*tokens, u, state=state)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"state": np.zeros((3, 2, 32, 32), np.float32)}, "state has shape"),
        ({"state": np.zeros((2, 2, 32, 32), np.float64)}, "state has type"),
        ({"k": np.zeros((2, 3, 3, 32), np.float32)}, "k has 3 heads"),
        ({"u": np.zeros(64, np.float32)}, "u has shape"),
        ({"offsets": np.int32([0, 3, 6])}, "r has shape"),
        ({"state_slots": np.int32([0])}, "state_slots"),
    ],
)
def test_wrong_arguments_are_named(engine, wrong, cause):
    right = dict(zip([*"rkvwu", "state"], arrays((2, 3), 2), strict=True))
    with pytest.raises(InputError, match=cause):
        xqajit.wkv6(**right | wrong, engine=engine)


def test_too_large_a_head_is_refused(engine):
    with pytest.raises(SpecError, match="head_size=256"):
        xqajit.wkv6(*arrays((1, 1), 1, 1, 256), engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_no_stack_frame(emulated, arch):
    for spec in [*specs(64, "float32"), *specs(128, "bfloat16"), RwkvSpec(128), *SPECS[::2]]:
        assert not emulated().compile(spec, arch).stack_bytes, spec


@pytest.mark.parametrize("kind", ["wkv6", "gla"])
@pytest.mark.parametrize(("tokens", "at"), [(1, 0), (11, 9)])
def test_a_negative_decay_spoils_its_head_from_that_token_on(engine, kind, tokens, at):
    """fla passes the decay's logarithm."""
    r, k, v, w, u, state = arrays((2, tokens), 2)
    w[0, 0, 0, :3] = 0, -0.0, 1.5
    want = np.array([recur(*row, u if kind == "wkv6" else None)[0] for row in zip(r, k, v, w, state, strict=True)])
    w[1, at, 0, 5], want[1, at:, 0] = -0.1, np.nan
    if kind == "wkv6":
        y = xqajit.wkv6(r, k, v, w, u, state, engine=engine)
    else:
        y = xqajit.gated_linear_attention(r, k, v, w, state, scale=1.0, engine=engine)
    assert relative_error(y, want) < 1e-5
