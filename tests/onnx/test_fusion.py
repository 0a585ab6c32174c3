"""The rewrite, judged by ONNX's checker and by its own implementation of Attention."""

import onnx
import pytest

from tests.onnx.graphs import graph, op_types, results
from tests.rope.streaming import assert_close
from xqajit import InputError, SpecError
from xqajit.integrations.onnx import fuse_sdpa

KT = "kt = Transpose<perm=[0,1,3,2]>(k)"
PLAIN = f"{KT} s = MatMul(q, kt)"
MASKED = f"{KT} r = MatMul(q, kt) s = Add(r, mask)"
TAIL = "p = Softmax<axis=-1>(s) y = MatMul(p, v)"
GROUPED = {"k": "2,2,6,16", "v": "2,2,6,8"}


def repeated(name, axis="two"):
    return f"{name}1 = Unsqueeze({name}, {axis}) {name}2 = Expand({name}1, twice) {name}3 = Reshape({name}2, joined)"


def check_fused(model, tolerance=None):
    before = model.SerializeToString()
    fused, count = fuse_sdpa(model)
    assert count == 1 and model.SerializeToString() == before
    onnx.checker.check_model(fused, full_check=True)
    assert_close(results(fused)[0], results(model)[0].astype(float), tolerance)
    return fused


@pytest.mark.parametrize(
    ("transpose", "k"),
    [
        (KT, "2,4,6,16"),
        ("kt = Transpose<perm=[0,2,3,1]>(k)", "2,6,4,16"),
        ("a = Reshape(k, flat) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, back)", "2,4,6,16"),
        ("a = Div(k, d) kt = Transpose<perm=[0,1,3,2]>(a)", "2,4,6,16"),
    ],
)
@pytest.mark.parametrize(
    "scores",
    [
        "s = MatMul(q, kt)",
        "qs = Mul(q, c) ks = Div(kt, d) s = MatMul(qs, ks)",
        "qs = Mul(c, q) ks = Mul(d, kt) r = MatMul(qs, ks) s = Mul(c, r)",
        "qs = Div(q, minus) r = MatMul(qs, kt) t = Mul(r, minus) s = Add(t, mask)",
        "e = Constant<value_float=4.0>() r = MatMul(q, kt) t = Div(r, e) s = Add(mask, t)",
    ],
)
def test_transpositions_and_scales(transpose, k, scores):
    fused = check_fused(graph(f"{transpose} {scores} {TAIL}", k=k, mask="5,6"))
    assert op_types(fused) == ["Transpose"] * (k == "2,6,4,16") + ["Attention"]


@pytest.mark.parametrize("mask", ["float[2,1,1,6]", "float[4,5,6]", "float[6]", "float[5,1]", "float[1]"])
def test_a_mask_keeps_its_broadcasting(mask):
    check_fused(graph(f"{MASKED} {TAIL}", mask=mask))


@pytest.mark.parametrize("mask", ["b,1,s,t", "b,1,s,one"])
def test_symbolic_sizes(mask):
    check_fused(graph(f"{MASKED} {TAIL}", q="b,4,s,16", k="b,4,t,16", v="b,4,t,8", mask=mask))


@pytest.mark.parametrize("opset", [11, 13, 17, 22, 24])
def test_other_opsets(opset):
    assert check_fused(graph(f"{PLAIN} {TAIL}", opset=opset)).opset_import[0].version == max(opset, 23)


def test_a_single_kv_head():
    check_fused(graph(f"{PLAIN} {TAIL}", k="2,1,6,16", v="2,1,6,8"))


def test_repeated_kv_heads_are_passed_once():
    rest = "kt = Transpose<perm=[0,1,3,2]>(k3) s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v3)"
    assert op_types(check_fused(graph(f"{repeated('k')} {repeated('v')} {rest}", **GROUPED))) == ["Attention"]
    tiled = f"first = Constant<value_ints=[1]>() {repeated('k', 'first')} {repeated('v', 'first')} {rest}"
    assert "Expand" in op_types(check_fused(graph(tiled, **GROUPED)))


@pytest.mark.parametrize(("v", "is_grouped"), [("v3", True), ("whole", False)])
def test_a_key_whose_two_reshapes_were_joined(v, is_grouped):
    key = "a = Reshape(k2, flat) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, back)"
    nodes = f"{repeated('k')} {repeated('v')} {key} s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, {v})"
    fused = check_fused(graph(nodes, **GROUPED, whole="2,4,6,8"))
    assert (op_types(fused) == ["Attention"]) == is_grouped


@pytest.mark.parametrize("softmax", ["w = Cast<to=1>(s) p = Softmax(w)", "w = Softmax(s) p = Cast<to=1>(w)"])
def test_a_float32_softmax_in_a_16_bit_model(softmax):
    tail = f"{softmax} n = Cast<to=10>(p) y = MatMul(n, v)"
    model = graph(f"{PLAIN} {tail}", "float16[?,?,?,?] y", dtype="float16")
    assert op_types(check_fused(model, 1e-2)) == ["Attention"]


def test_attention_inside_a_branch():
    branch = f"inner () => (float[2,4,5,8] y) {{ own = Neg(q) {KT} s = MatMul(own, kt) {TAIL} }}"
    other = "other () => (float[2,4,5,8] z) { z = Identity(w) }"
    nodes = f"always = Cast<to=9>(c) out = If<then_branch = {branch}, else_branch = {other}>(always)"
    check_fused(graph(nodes, "float[2,4,5,8] out", w="2,4,5,8"))


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (f"{PLAIN} p = Softmax<axis=2>(s) y = MatMul(p, v)", {}),
        (f"{PLAIN} p = Softmax(s) y = MatMul(p, v)", {"opset": 11}),  # whose default axis is 1
        (f"{KT} r = MatMul(q, kt) s = Mul(r, vector) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) s = Mul(r, given) {TAIL}", {"given": "1"}),
        (f"{KT} r = MatMul(q, kt) s = Mul(r, c) {TAIL}", {"c": "1"}),  # an input may override its initializer
        (f"{KT} r = MatMul(q, kt) s = Mul(r, deep) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) s = Mul(r, minus) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) s = Div(r, zero) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) s = Div(c, r) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) s = Add(r, r) {TAIL}", {}),
        (f"{KT} r = MatMul(q, kt) t = Add(r, mask) s = Mul(t, c) {TAIL}", {"mask": "5,6"}),
        (f"a = Reshape(k, crooked) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, back) s = MatMul(q, kt) {TAIL}", {}),
        (f"kt = Transpose<perm=[1,0,3,2]>(k) s = MatMul(q, kt) {TAIL}", {"k": "4,2,6,16"}),
        (f"{PLAIN} {TAIL}", {"outputs": "float[?,?,?,?] y, float[?,?,?,?] p"}),
        (f"{PLAIN} {TAIL} z = Neg(s)", {"outputs": "float[?,?,?,?] y, float[?,?,?,?] z"}),
        (f"{PLAIN} p = Softmax(s) n = IsNaN(p) w = Where(n, c, p) y = MatMul(w, v)", {}),
        (f"{PLAIN} {TAIL}", {"k": "1,4,6,16", "v": "1,4,6,8"}),
        (f"{PLAIN} {TAIL}", {"v": "2,1,6,8"}),
        (f"{PLAIN} {TAIL}", {"q": "?,4,5,16", "k": "?,4,6,16", "v": "?,4,6,8"}),
        (f"{MASKED} {TAIL}", {"q": "2,4,1,16", "mask": "5,6"}),
        (f"{MASKED} {TAIL}", {"k": "2,4,1,16", "mask": "5,6"}),
        (f"{MASKED} {TAIL}", {"k": "2,4,one,16", "v": "2,4,t,8", "mask": "5,t"}),
        ("a = Unknown(q) y = Softmax(a)", {"opset": 14}),  # which ONNX cannot convert, and need not
        (f"{PLAIN} {TAIL}", {"dtype": "double", "outputs": "double[?,?,?,?] y"}),
    ],
)
def test_a_near_miss_is_left_alone(nodes, options):
    model = graph(nodes, **options)
    assert fuse_sdpa(model) == (model, 0)


def test_attention_in_a_model_that_cannot_reach_its_opset_is_refused():
    with pytest.raises(SpecError, match="from opset 14 to 23"):
        fuse_sdpa(graph(f"{PLAIN} p = Softmax(s) o = MatMul(p, v) y = Unknown(o)", opset=14))


def test_a_path_is_not_a_model():
    with pytest.raises(InputError, match="ModelProto"):
        fuse_sdpa("model.onnx")
