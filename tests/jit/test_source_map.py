"""Rendered source, compile errors and faults all lead back to the templates."""

import re

import numpy as np
import pytest

import xqajit
from tests.jit import toy
from xqajit.jit.arch import Arch
from xqajit.jit.render import TEMPLATES
from xqajit.jit.source_map import SourceMap
from xqajit.jit.supply import Order

OUTER = """{{ params }}
{# Neither a comment nor a branch that is not taken reaches the source,
   and a loop's line reaches it twice. #}
{% if factor > 100 %}
absent
{% endif %}
{% for name in ("a", "b") %}
constexpr int {{ name }} = 1;
{% endfor %}
{% include "store.cuh" %}
extern "C" __global__ void {{ entry }}(const __grid_constant__ Params p) {
  store(p.y);
}
"""
STORE = """{% set unused = 1 %}
__device__ __forceinline__ void store(float* y) {
  y[OFFSET] = 1.0f;
}
"""


@pytest.fixture
def run(tmp_path, templates):
    def with_offset(offset):
        templates.update({"toy.cu": OUTER, "store.cuh": STORE.replace("OFFSET", offset)})
        engine = xqajit.Engine(cache_dir=tmp_path, emulator=xqajit.Emulator())
        return toy.multiply(np.ones(4, np.float32), engine=engine)

    return with_offset


def test_a_compile_error_names_the_template_and_its_line(run):
    with pytest.raises(xqajit.CompileError, match=r'store\.cuh:3 \(source line \d+\): error: identifier "missing"'):
        run("missing")


def test_a_fault_names_the_template_line_and_that_of_its_caller(run):
    with pytest.raises(xqajit.KernelFault) as fault:
        run("4096")
    assert "y[4096] = 1.0f;  (store.cuh:3)" in str(fault.value) and "store(p.y);  (toy.cu:12)" in str(fault.value)


def test_moving_jinja_code_keeps_the_cache_key(templates):
    before = Order.of(toy.ToySpec(), Arch(90)).key
    templates["toy.cu"] = "{# A new comment. #}\n" + templates["toy.cu"]
    assert Order.of(toy.ToySpec(), Arch(90)).key == before


def test_each_line_of_a_real_kernel_is_found_in_its_template_after_that_templates_mark():
    order = Order.of(xqajit.DecodeSpec(128, 32, 8, kv_dtype="fp8", rope_style="neox"), Arch(90))
    lines, marked, literal = SourceMap(order.plan, order.arch).lines, set(), 0
    assert [line.text for line in lines] == [text.strip() for text in order.source.split("\n")]
    for place, text in lines:
        if mark := re.fullmatch("// template: (.*)", text):
            marked.add(mark[1])
        elif text:
            name, number = place.split(":")
            written = (TEMPLATES / name).read_text().split("\n")[int(number) - 1].strip()
            if not re.search("{[{%#]|[%#]}", written) and name in marked:
                literal += 1
                assert text.endswith(written), place
    assert len(marked) > 20 and literal > len(lines) // 2
