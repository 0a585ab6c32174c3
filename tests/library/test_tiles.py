"""The tile library's products, against float64, and the rules that keep the library beneath the ops."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import buffer_of, pointer
from xqajit.emulator import Emulator
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.render import TEMPLATES, environment

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn}
SIZE = 128  # Of each matrix. Its 16-bit rows span two panels.

# Four warps fill 64 rows of each result. The views start inside the tiles.
KERNEL = """
{% from "ptx/wgmma_products.cuh" import from_registers, from_shared %}
{% for part in ["common/base", "common/numbers", "ptx/memory", "tile/shared", "tile/registers", "tile/moves"] %}
{% include part ~ ".cuh" %}
{% endfor %}
INLINE u32 thread() { return threadIdx.x; }
{% include "common/lanes.cuh" %}
{% if family == "mma" %}
{% include "tile/mma.cuh" %}
{% else %}
{% for part in ["ptx/mbarrier", "ptx/warpgroup", "tile/wgmma"] %}
{% include part ~ ".cuh" %}
{% endfor %}
{{ from_shared(64, type) }}{{ from_registers(64, type) }}
{% endif %}
using T = {{ type }};
using Tile = SharedTile<T, 128, 128, {{ panel }}>;
extern __shared__ __align__(1024) u8 bytes[];

extern "C" __global__ void __launch_bounds__(128) kernel(const T* given, float* out) {
  Tile &a = reinterpret_cast<Tile*>(bytes)[0], &b = reinterpret_cast<Tile*>(bytes)[1];
  constexpr int AT_ONCE = 16 / sizeof(T);
#pragma unroll 1
  for (int i = thread() * AT_ONCE; i < 2 * 128 * 128; i += 128 * AT_ONCE)
    (uint4&)(i < 128 * 128 ? a : b).at(i / 128 % 128, i % 128) = (const uint4&)given[i];
  {{ "fence_async_proxy();" if family == "wgmma" }}
  __syncthreads();
  const u32 own = 64 + 16 * warp();
  const auto left = load_left<1, 128>(a.view(own));
  Accumulator<1, 64> c = {};
  const auto finish = [&] {
    {{ "await_product<0>(c);" if family == "wgmma" }}
    c.for_each([&](float x, int row, int column) { out[(16 * warp() + row) * 64 + column] = x; });
    out += 64 * 64;
  };
{% if family == "mma" %}
  add_abt(c, left, b.view(8)), finish();
  c = {}, add_abt(c, left, b.view(8)), add_abt(c, left, b.view(64)), finish();
  {% if type != "e4m3" %}
  const auto rounded = to_left<T>(c);
  c = {}, add_ab(c, rounded, b.view(16, 64)), finish();
  add_atb<48>(c, a.view(8, own), b.view(24, 64)), finish();
  Accumulator<4, 8> transposed = {};
  add_atbt(transposed, b.view(16, 64), rounded);
  transposed.for_each([&](float x, int row, int column) { out[(16 * warp() + column) * 64 + row] = x; });
  {% endif %}
{% else %}
  start_abt<Update::SET>(c, left, b.view(8)), finish();
  start_abt<Update::ADD, 128>(c, a.view(64), b.view(64)), finish();
  {% if type != "e4m3" %}
  const auto rounded = to_left<T>(c);
  start_ab<Update::SET>(c, rounded, b.view(16, 64)), finish();
  start_atb<Update::ADD, 48>(c, a.view(8, 64), b.view(24, 64)), finish();
  {% endif %}
{% endif %}
}
"""


@pytest.mark.parametrize(
    ("family", "name", "panel"),
    [("mma", "f16", 8), ("mma", "bf16", 4), ("mma", "e4m3", 8), ("wgmma", "bf16", 8), ("wgmma", "e4m3", 8)],
)
def test_the_three_products(family, name, panel):
    """Small integers make every product and sum exact."""
    given = np.random.default_rng(0).integers(-3, 4, (2, SIZE, SIZE)).astype(TYPES[name])
    out = np.zeros((5, 64, 64), np.float32)
    context = {"family": family, "type": name, "panel": panel, "types": ["bfloat16", "float8_e4m3"]}
    source = environment().from_string(KERNEL).render(context, arch=Arch(90))
    Emulator().launch(
        nvrtc.compile_source(source, Arch(90)).ptx,
        grid=(1, 1, 1),
        threads=128,
        shared_bytes=given.nbytes,
        params=[pointer(given), pointer(out)],
        buffers=[buffer_of("given", given), buffer_of("out", out)],
    )
    a, b = given.astype(np.float64)
    want = [a[64:] @ b[8:72].T, a[64:] @ (b[8:72] + b[64:]).T]
    if name != "e4m3":
        want.append(want[1].astype(TYPES[name]).astype(np.float64) @ b[16:80, 64:])
        want.append(want[2] + a[8:56, 64:].T @ b[24:72, 64:])
    if name != "e4m3" and family == "mma":
        want.append(want[2] * (np.arange(64)[:, None] % 16 < 8))  # This one has the first 8 rows of each warp.
    np.testing.assert_array_equal(out[: len(want)], want)


def with_needs(name):
    """The template, after those that its first comment says it needs."""
    needs = re.match(r"\{#[^#]*?Needs([^#]*)#\}", (TEMPLATES / name).read_text())
    return [
        *(each for need in re.findall(r"\w+/\w+\.cuh", needs[1] if needs else "") for each in with_needs(need)),
        name,
    ]


LIBRARY = [name for name in environment().list_templates() if name.startswith(("ptx/", "tile/"))]


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_file_compiles_with_only_an_architecture(name):
    arch = Arch(100 if re.search("tcgen05|pairs", name) else 90)
    parts = dict.fromkeys(["common/base.cuh", *with_needs(name)])
    nvrtc.compile_source("".join(environment().get_template(part).render(arch=arch) for part in parts), arch)


def test_only_one_template_outside_the_library_issues_products():
    instruction = re.compile(r"\bmma<|mma\.sync\.aligned|mma_async|tcgen05\.mma\.|WgmmaFrom|issue_steps|\bProduct<")
    outside = set(environment().list_templates()) - set(LIBRARY)
    issuers = {name for name in outside if instruction.search((TEMPLATES / name).read_text())}
    assert issuers == {"attention/mma/products.cuh"}
