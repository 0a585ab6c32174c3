"""RopeTables: the angles come from the caller's arrays."""

import numpy as np
import pytest

import xqajit
from tests.rope.streaming import assert_close, check_cases
from xqajit import DecodeSpec, InputError, Rope, RopeQkvSpec, RopeSpec, RopeTables
from xqajit.ops.rope.reference import rotate

ROPE, X = Rope(12), np.random.default_rng(0).standard_normal((4, 3, 16)).astype(np.float16)
ANGLES = np.arange(9)[:, None] * ROPE.inv_freq
COS, SIN = np.split(np.hstack([np.cos(ANGLES), np.sin(ANGLES)]).astype(np.float32), 2, 1)  # as vLLM keeps them


@pytest.mark.parametrize(
    "spec",
    [
        RopeSpec(16, "float16", "gptj", rope_tables=True),
        pytest.param(RopeQkvSpec(128, rope_tables=True), marks=pytest.mark.slow),
        pytest.param(DecodeSpec(64, 8, 1, rope_style="neox", max_q_len=9, rope_tables=True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_edge_cases(engine, spec):
    check_cases(engine, spec)


def test_tables_rotate_as_their_rope_does_and_spoil_a_token_outside_them(engine):
    positions = np.array([8, 9, 3, -1])
    turned = xqajit.apply_rope(X, positions, RopeTables(COS, SIN), engine=engine)
    assert_close(turned[::2], rotate(X[::2], positions[::2], ROPE))
    assert np.isnan(turned[1::2, :, :12]).all()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (RopeTables(COS, SIN[:5]), "rope.sin has shape"),
        (RopeTables(COS, SIN.astype(np.float16)), "rope.sin has type"),
        (RopeTables(COS[:0], SIN[:0]), "at least one position"),
        (RopeTables(COS, SIN, "halves"), "rope.style"),
        (RopeTables(COS.T.copy(), SIN.T.copy()), "rotary_dim=18"),
    ],
)
def test_refusals(engine, tables, message):
    with pytest.raises(InputError, match=message):
        xqajit.apply_rope(X, np.arange(4), tables, engine=engine)
