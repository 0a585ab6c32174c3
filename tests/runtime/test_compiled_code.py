"""Faults that compile and emulate, and are still wrong on a GPU. on_double/ has those of the launch itself."""

import re
from dataclasses import replace

import numpy as np
import pytest

import xqajit
from tests.attention.running import small
from tests.runtime import probe
from xqajit import dtypes
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.op import op_of, spec_types
from xqajit.ops import rwkv_mix
from xqajit.runtime.params import Block, Params, member

HOPPER = Arch(90)
SPECS = [
    xqajit.DecodeSpec(128, 32, 8),
    small(rope_style="neox"),
    small(family="wgmma"),
    xqajit.MlaSpec(16, page_size=64),
    xqajit.SparseMlaSpec(16, kv_dtype="fp8_ds_mla", page_size=64),
    xqajit.SparseSpec(64, 8, 2, kv_dtype="nvfp4"),
    xqajit.SdpaSpec(64, 4, 2),
    xqajit.SdpaSpec(64, 4, 2, dtype="float32"),
    xqajit.RopeSpec(128),
    xqajit.RopeQkvSpec(128),
    xqajit.AppendSpec(128, rope_style="neox"),
    xqajit.AppendMlaSpec(),
    xqajit.ConcatMlaSpec(),
    xqajit.FindPrefixesSpec(),
    xqajit.AppendIndexSpec(),
    xqajit.IndexScoresSpec(64, dtype="fp8", page_size=64),
    xqajit.TopSlotsSpec(),
    xqajit.MergeSpec(),
    *(xqajit.GatedDeltaRuleSpec(128, part=part) for part in ("tokens", "chunks", "scan")),
    xqajit.Mamba2Spec(48, 32, "float16"),
    xqajit.CausalConv1dSpec(),
    *rwkv_mix.specs(64, "float32"),
]
TYPES = "typedef long long i64; typedef unsigned long long u64; typedef unsigned u32;\n"


def test_every_op_is_among_the_specs():
    assert {spec.op for spec in SPECS} == {
        name for name, kind in spec_types().items() if kind.__module__.startswith("xqajit.")
    }


def block(**members):
    fields = {name: member(*arguments) for name, arguments in members.items()}
    return type("Made", (Block,), {"__annotations__": dict.fromkeys(members, object), **fields})


def offsets_in_cuda(params):
    """Each field's offset and size as the compiler sees them, read from the PTX of a kernel that stores them."""
    struct = re.sub(r"^  [^;]*\*", "  void*", params.cuda(), flags=re.MULTILINE)
    facts = [fact for n in params.dtype.names for fact in (f"(char*)&p->{n} - (char*)p", f"sizeof(p->{n})")]
    stores = "".join(f'asm volatile("// fact %0" :: "l"((i64)({fact})));' for fact in facts)
    ptx = nvrtc.compile_source(f"{TYPES}{struct}\n__global__ void facts(Params* p) {{ {stores} }}", HOPPER).ptx
    constants = dict(re.findall(r"mov\.[bus]64\s+(%rd\d+), (\d+);", ptx))
    numbers = [int(constants.get(operand, operand)) for operand in re.findall(r"// fact (\S+)", ptx)]
    return dict(zip(params.dtype.names, zip(numbers[::2], numbers[1::2], strict=True), strict=True))


def offsets_in_numpy(params):
    return {name: (offset, dtype.itemsize) for name, (dtype, offset) in params.dtype.fields.items()}


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_the_host_packs_the_struct_that_the_kernel_reads(emulated, spec):
    plan, built = op_of(spec).plan(spec, HOPPER), emulated().compile(spec, HOPPER)
    assert plan.params.cuda() in built.source and offsets_in_cuda(plan.params) == offsets_in_numpy(plan.params)
    entry = re.search(rf"\.entry {plan.entry}\((.*?)\)", built.ptx, re.DOTALL)[1]
    (_, size), *maps = [(int(align), int(size)) for align, size in re.findall(r"\.align (\d+).*\[(\d+)\]", entry)]
    assert size == plan.params.dtype.itemsize <= 4096
    assert all(align >= 64 and size == 128 for align, size in maps)
    assert bool(maps) == ("cp.async.bulk.tensor" in built.ptx)
    assert built.stack_bytes == 0 and built.shared_bytes <= HOPPER.shared_bytes_per_block()


@pytest.mark.parametrize("seed", range(4))
def test_any_struct_has_one_layout(seed):
    rng = np.random.default_rng(seed)
    kinds = [("const float*",), ("const float*", 2), ("i64",), ("u64", 3), ("int",), ("u32", 5), ("float",)]
    params = Params(block(**{f"field{index}": kinds[kind] for index, kind in enumerate(rng.integers(7, size=9))}))
    assert offsets_in_cuda(params) == offsets_in_numpy(params)


def test_a_struct_of_another_size_does_not_compile():
    params = Params(block(count=["int"], x=["float*"]))
    padded = params.cuda().replace("struct Params", "struct alignas(64) Params")
    with pytest.raises(xqajit.CompileError, match="the host packs another size"):
        nvrtc.compile_source(padded, HOPPER)


def test_a_value_that_does_not_fit_its_field_is_refused():
    kind = block(count=["int"], pages=["u32", 2])
    for name, value in (("count", 2**31), ("count", np.int64(2**31)), ("pages", [1, -1]), ("pages", np.array([2**32]))):
        with pytest.raises(xqajit.InputError, match=name):
            Params(kind).pack([kind(**{"count": 1, "pages": [1, 2], name: value})])


def test_a_block_too_many_or_too_few_is_refused():
    first, second, third = (block(**{name: ["int"]}) for name in "abc")
    params = Params(first, second)
    assert params.pack([second(b=2), None, first(a=1)]) == ([], np.int32([1, 2]).tobytes())
    for blocks in [first(a=1)], [first(a=1), second(b=2), third(c=3)], [first(a=1), first(a=1), second(b=2)]:
        with pytest.raises(TypeError, match="takes the blocks"):
            params.pack(blocks)


WGMMA = r"""
#define MULTIPLY asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, " \
                              "1, 1, 1, 0, 0;" : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(descriptor));
#define FENCE asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#define WAIT asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
__global__ void kernel(float* x, unsigned long long descriptor) {
  float a = x[0], b = x[1], c = x[2], d = x[3];
  BODY
  x[threadIdx.x] = a + b + c + d;
}
"""


def test_sound_warpgroup_code_compiles():
    assert nvrtc.compile_source(WGMMA.replace("BODY", "FENCE MULTIPLY MULTIPLY WAIT"), HOPPER).cubin


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ('asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");', "C7508"),
        ("FENCE MULTIPLY x[5] = a; MULTIPLY WAIT", "serialized"),
    ],
)
def test_a_kernel_that_ptxas_rewrote_is_refused(body, note):
    with pytest.raises(xqajit.CompileError, match=note):
        nvrtc.compile_source(WGMMA.replace("BODY", body), HOPPER)


@pytest.mark.parametrize("note", ["C7508", "C7510", "C7519"])
def test_each_note_is_fatal_whichever_ptxas_prints_it(monkeypatch, note):
    nvrtc.version()
    monkeypatch.setattr(nvrtc, "_run", lambda source, flags: (b"cubin", "ptx", f"ptxas info    : ({note}) reworded"))
    with pytest.raises(xqajit.CompileError, match=note):
        nvrtc.compile_source("", HOPPER)


@pytest.mark.parametrize(("qualifier", "copied"), [("const __grid_constant__", False), ("", True)])
def test_a_tensor_map_that_is_copied_shows_as_a_stack_frame(qualifier, copied):
    source = f"""
    struct alignas(64) Map {{ char opaque[128]; }};
    __global__ void kernel({qualifier} Map map) {{ asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }}
    """
    assert (nvrtc.compile_source(source, HOPPER).stack_bytes > 0) == copied


def test_a_read_only_load_of_scratch_is_a_fault(emulated, monkeypatch):
    monkeypatch.setattr(
        probe, "SOURCE", probe.SOURCE.replace("= p.partial[i * 4 + lane]", "= __ldg(p.partial + i * 4 + lane)")
    )
    monkeypatch.setattr(probe, "program", probe.program.__wrapped__)
    with pytest.raises(xqajit.KernelFault, match=r"ld\.global\.nc"):
        probe.scaled(probe.rows(), engine=emulated())


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_every_kernel_is_dependent_on_hopper(emulated, spec):
    program = emulated()._program_for(spec, HOPPER)
    assert program.dependent
    assert "ld.global.nc" not in program.ptx and "__restrict__" not in program.source


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_only_a_kernel_that_writes_no_cache_admits_the_next_one_early(emulated, spec):
    """FlashInfer's XQA loads old tokens without waiting for the kernel before it."""
    writes_cache = spec.op.startswith("append") or getattr(spec, "fused_append", False)
    assert ("griddepcontrol.launch_dependents" in emulated()._program_for(spec, HOPPER).ptx) != writes_cache


def test_a_rotation_that_may_write_into_a_cache_admits_no_kernel_early(emulated):
    engine, x = emulated(), np.ones((2, 3, 128), dtypes.NUMPY["bfloat16"])

    def admits(function, **options):
        with engine.emulator.profile() as profile:
            function(x, np.arange(2), xqajit.Rope(128), **options, engine=engine)
        return any("launch_dependents" in opcode for opcode in profile.opcodes)

    assert admits(xqajit.rope_qkv, num_q_heads=1, num_kv_heads=1) and not admits(xqajit.apply_rope, out=x)


@pytest.mark.parametrize(("arch", "dependent"), [(89, False), (120, True)])
def test_dependent_launch_starts_with_hopper(emulated, arch, dependent):
    assert emulated()._program_for(xqajit.ConcatMlaSpec(), Arch(arch)).dependent == dependent


def test_a_wait_in_a_comment_makes_no_kernel_dependent():
    assert not replace(probe.program(HOPPER, False), ptx="mov.u32 %r1, 0; // griddepcontrol.wait;").dependent


def test_a_late_wait_is_a_fault_on_host_arrays_too(emulated, monkeypatch):
    wait = 'asm volatile("griddepcontrol.wait;" ::: "memory");'
    monkeypatch.setattr(probe, "SOURCE", probe.SOURCE.replace("if (lane == 0)", f"{wait} if (lane == 0)"))
    monkeypatch.setattr(probe, "program", probe.program.__wrapped__)
    with pytest.raises(xqajit.KernelFault, match="races with the previous kernel"):
        probe.scaled(probe.rows(), engine=emulated())
