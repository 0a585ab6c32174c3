"""The compiled kernels: what they cost, and what their machine code holds."""

import itertools
import re
import subprocess
from dataclasses import replace
from importlib.metadata import files

import pytest

import xqajit
from tests.attention.running import check, profiled, sample, small
from tests.marks import quick_only, slow
from xqajit.jit.arch import Arch
from xqajit.ops.attention.plan import plan

LLAMA = xqajit.DecodeSpec(128, 32, 8)
SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90a": 227, "sm_100": 227, "sm_120": 99}
ARCHS = quick_only(["sm_80", "sm_90a", "sm_100"], SHARED_KIB)
EVERY_ROW_TILE = [
    variant
    for spec in (LLAMA, replace(LLAMA, kv_dtype="fp8"), xqajit.DecodeSpec(256, 16, 8), xqajit.MlaSpec(16))
    for variant in spec.row_tile_variants()
]


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    "specs", [[LLAMA], pytest.param(EVERY_ROW_TILE, marks=pytest.mark.slow)], ids=["decode", "all"]
)
def test_no_stack_frame(emulated, arch, specs):
    for spec in specs:
        artifact = emulated().compile(spec, arch)
        assert artifact.stack_bytes == 0, spec
        assert artifact.shared_bytes <= 1024 * SHARED_KIB[arch], spec


@pytest.mark.parametrize("arch", [slow("sm_80"), "sm_86", "sm_90a"])
def test_every_shape_has_a_plan_that_fits(arch):
    for size, count, kv_dtype in itertools.product(range(8, 513, 8), (1, 4, 16), (None, "fp8")):
        common = {"kv_dtype": kv_dtype, "max_q_len": count, "draft_mask": count > 1}
        for spec in (
            xqajit.DecodeSpec(size, 8, 1, skip_softmax=count == 4, **common),
            xqajit.MlaSpec(8, v_size=size, **common),
            xqajit.SdpaSpec(size, 8, 1, 520 - size, mask="added", max_q_len=count),
        ):
            assert plan(spec, Arch.parse(arch)).shared_bytes <= 1024 * SHARED_KIB[arch], spec


@pytest.mark.parametrize("arch", ARCHS)
def test_decode_keeps_32_kib_in_flight_within_the_registers(emulated, arch):
    for size, kv_dtype in itertools.product((64, 128, 256, 512), (None, "fp8")):
        choices = plan(xqajit.DecodeSpec(size, 8, 1, kv_dtype=kv_dtype), Arch.parse(arch)).choices
        assert choices["bytes_in_flight_per_sm"] >= 32 * 1024
    built = plan(LLAMA, Arch.parse(arch))
    assert built.choices["blocks_per_sm"] * built.threads * emulated().compile(LLAMA, arch).registers <= 65536


@pytest.mark.parametrize(("arch", "size"), [slow("sm_80", 256), ("sm_120", 128)])
def test_a_prefill_with_one_block_on_an_sm_has_eight_warps(emulated, arch, size):
    spec, engine = xqajit.DecodeSpec(size, 4, 1, max_q_len=40), emulated(arch, 2)
    choices = plan(spec, Arch.parse(arch)).choices
    assert (choices["rows"], choices["warps"], choices["blocks_per_sm"]) == (128, 8, 1)
    assert plan(replace(spec, warps=4), Arch.parse(arch)).choices["warps"] == 4
    assert plan(replace(spec, head_size=size // 2), Arch.parse(arch)).choices["warps"] == 4  # Two blocks fit.
    check(sample(spec, [300, 0, 50], 40), engine)


def test_query_counts_select_among_five_row_tiles():
    assert [spec.max_q_len for spec in LLAMA.row_tile_variants()] == [1, 3, 5, 9, 17]
    assert plan(replace(LLAMA, max_q_len=17), Arch(90)) is plan(replace(LLAMA, max_q_len=8192), Arch(90))


@pytest.mark.parametrize(
    ("arch", "kv_dtype", "xqa_count"), [slow("sm_80", None, 102), ("sm_90a", None, 83), slow("sm_90a", "fp8", 135)]
)
def test_steady_state(emulated, arch, kv_dtype, xqa_count):
    spec = xqajit.DecodeSpec(128, 8, 1, kv_dtype=kv_dtype)
    short, long = (profiled(sample(spec, [length]), emulated(arch, 1)) for length in (1024, 2048))
    kib = 256 if kv_dtype else 512
    assert (long.warp_instructions - short.warp_instructions) / kib <= xqa_count
    assert 1 <= (long.global_bytes_read - short.global_bytes_read) / 1024 / kib <= 1.01
    assert long.bank_conflicts == short.bank_conflicts


def machine_code(artifact, folder):
    (nvdisasm,) = [file.locate() for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm"]
    (folder / "kernel.cubin").write_bytes(artifact.cubin)
    listing = subprocess.run([nvdisasm, "-c", folder / "kernel.cubin"], capture_output=True, text=True, check=True)
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)", listing.stdout)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_main_loop_copies_16_bytes_and_looks_pages_up_afterwards(emulated, tmp_path, arch):
    code = machine_code(emulated().compile(LLAMA, arch), tmp_path)
    assert not [opcode for opcode in code if opcode.startswith(("LDL", "STL"))]
    before_products = " ".join(code).split(" HMMA")[0]
    refill = before_products.rsplit("LDGDEPBAR", 1)[0].rsplit("BAR.SYNC", 1)[1]
    loads = [opcode for opcode in refill.split() if opcode.startswith("LDG")]
    assert loads == ["LDGSTS.E.BYPASS.LTC128B.128"] * 16 + ["LDG.E"]


def test_hopper_code_uses_its_own_instructions(emulated, tmp_path):
    code = machine_code(emulated().compile(small(max_q_len=2048), "sm_90a"), tmp_path)
    assert {"HGMMA", "UTMALDG", "USETMAXREG"} <= {opcode.split(".")[0] for opcode in code}
