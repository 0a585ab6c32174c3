"""Blackwell's tensor-core instructions, for one block (`cta_group::1`) and 16-bit or e4m3 operands."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..clocks import TENSOR
from ..faults import Fault, Unsupported
from ..lanes import WARP, Lanes
from ..layouts import TENSOR_MEMORY_SHAPES, descriptor_chunks, tensor_memory_places
from ..machine import Machine
from ..tensor_memory import BAND, Region
from .matrix import widener
from .operation import Operation, Step, models

_OPERAND_TYPES = {"kind::f16": ("f16", "bf16"), "kind::f8f6f4": ("e4m3",)}  # by their number in a descriptor
_DEPTH_WORDS = 8  # of each row, whatever its type


class Product(NamedTuple):
    """What an instruction descriptor says."""

    rows: int
    columns: int
    operand_type: str
    transposed_a: bool
    transposed_b: bool


@lru_cache(maxsize=64)
def product_of(descriptor: int, kind: str) -> Product:
    types, transposed = _OPERAND_TYPES[kind], (bool(descriptor >> 15 & 1), bool(descriptor >> 16 & 1))
    rows, columns, operand_type = (descriptor >> 24 & 31) * 16, (descriptor >> 17 & 63) * 8, descriptor >> 7 & 7
    # The other bits ask for sparsity, negation, another accumulator than float32, or are reserved.
    if descriptor & 0xE080607F != 0x10 or operand_type >= len(types) or descriptor >> 10 & 7 != operand_type:
        raise Unsupported(f"the instruction descriptor {descriptor:#x}")
    if kind != "kind::f16" and any(transposed):
        raise Unsupported("tcgen05.mma with a transposed 8-bit operand")
    if rows not in (64, 128) or not 8 <= columns <= 256:
        raise Fault("bad product", f"tcgen05.mma has no shape of {rows} by {columns}")
    return Product(rows, columns, types[operand_type], *transposed)


def _address(op: Operation, text: str) -> Callable[[int], int]:
    base, offset = op.split_address(text)
    values = op.source(base, "u32")
    return lambda thread: (int(values[thread]) + offset) % 2**32


def _same_in_warp(values: np.ndarray, warp: int) -> int:
    own = values[warp * WARP : (warp + 1) * WARP]
    if np.count_nonzero(own != own[0]):
        raise Fault("divergent warp", "the lanes give different operands to a tcgen05 instruction", warp * WARP)
    return int(own[0])


@models("tcgen05.alloc.cta_group::1.sync.aligned")
def allocate(op: Operation) -> Step:
    machine, (result, count) = op.machine, op.operands(2)
    find_result, counts = op.shared_addresses(result, op.take_space("shared")), op.source(count, op.type("b32"))

    def step(lanes: Lanes) -> None:
        for warp, threads, place in zip(lanes.warps, lanes.by_warp, find_result(lanes)[::WARP], strict=True):
            address = machine.tensor_memory.allocate(_same_in_warp(counts, warp), warp * WARP)
            machine.shared.store_by_allocation(place, address, threads)

    return op.aligned(step)


@models("tcgen05.dealloc.cta_group::1.sync.aligned")
def free(op: Operation) -> Step:
    machine, name = op.machine, op.type("b32")
    addresses, counts = (op.source(text, name) for text in op.operands(2))

    def step(lanes: Lanes) -> None:
        for warp in lanes.warps:
            machine.tensor_memory.free(_same_in_warp(addresses, warp), _same_in_warp(counts, warp), warp * WARP)

    return op.aligned(step)


@models("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned")
def relinquish(op: Operation) -> Step:
    machine = op.machine
    return op.aligned(lambda lanes: machine.tensor_memory.relinquish())


def warp_regions(machine: Machine, shape: str, address: int, count: int, gap: int, warp: int) -> list[Region]:
    """What a warp's `count` registers reach: one region, or with `16x32bx2` one for each half of the warp."""
    bands, halves = (2 if shape == "32x32b" else 1), (2 if shape == "16x32bx2" else 1)
    first_lane, own = address >> 16, warp % 4 * WARP
    if not own <= first_lane <= own + WARP - bands * BAND:
        detail = f"warp {warp} can reach lanes {own} to {own + WARP - 1} of tensor memory, not those from {first_lane}"
        raise Fault("out of bounds", detail, warp * WARP)
    columns = 2 * count // bands // halves
    return [machine.tensor_memory.region(address + half * gap, bands, 1, columns) for half in range(halves)]


@models("tcgen05.ld.sync.aligned", "tcgen05.st.sync.aligned")
def move(op: Operation) -> Step:
    machine, loads, shape = op.machine, op.name.startswith("tcgen05.ld"), op.require(*TENSOR_MEMORY_SHAPES)
    texts = op.operands(3 if shape == "16x32bx2" else 2)
    values, address, *gaps = texts if loads else (texts[-1], *texts[:-1])
    registers = (op.targets if loads else op.sources)(values, op.type("b32"))
    op.require(f"x{len(registers) // TENSOR_MEMORY_SHAPES[shape]}")
    base, offset = op.split_address(address)
    bases, gap = op.source(base, "u32"), op.immediate(gaps[0]) if gaps else 0
    places = tensor_memory_places(shape, len(registers))

    def step(lanes: Lanes) -> None:
        memory, block = machine.tensor_memory, np.empty((len(registers), machine.size), np.uint32)
        if not loads:
            np.stack(registers, out=block)
        for warp in lanes.warps:
            regions = warp_regions(machine, shape, _same_in_warp(bases, warp) + offset, len(registers), gap, warp)
            own = block[:, warp * WARP : (warp + 1) * WARP]
            if loads:
                own[...] = np.concatenate([memory.load(region, warp) for region in regions]).take(places)
                continue
            words = np.empty(own.size, np.uint32)
            words[places] = own
            for region, part in zip(regions, np.split(words, len(regions)), strict=True):
                memory.store(region, part.reshape(-1, region.columns.stop - region.columns.start), warp)
        if loads:
            for register, words in zip(registers, block, strict=True):
                np.copyto(register, words, where=lanes.mask)

    return op.aligned(step)


@models("tcgen05.wait::ld.sync.aligned", "tcgen05.wait::st.sync.aligned")
def wait(op: Operation) -> Step:
    machine, awaited = op.machine, "tcgen05.ld" if "::ld" in op.name else "tcgen05.st"

    def step(lanes: Lanes) -> None:
        machine.ordering.tick()  # so that no earlier fence or arrival covers what ends only now
        for warp in lanes.warps:
            machine.tensor_memory.wait(warp, awaited)

    return op.aligned(step)


@models("tcgen05.fence::before_thread_sync")
def fence_before(op: Operation) -> Step:
    ordering = op.machine.ordering
    return lambda lanes: ordering.fence(lanes.index, TENSOR, acquires=False)


@models("tcgen05.fence::after_thread_sync")
def fence_after(op: Operation) -> Step:
    machine = op.machine
    return lambda lanes: machine.tensor_memory.fence_after_sync(lanes.index)


def _read_shared(machine: Machine, descriptor: int, product: Product, is_a: bool, thread: int) -> np.ndarray:
    """Reads an operand from shared memory, as [row of A or column of B, k]."""
    count, transposed = (product.rows, product.transposed_a) if is_a else (product.columns, product.transposed_b)
    # But for its version in bits 46 to 48, and a further swizzle and address mode, it is wgmma's descriptor.
    if descriptor >> 46 & 0xFFFF != 1:
        raise Unsupported(f"the matrix descriptor {descriptor:#x}")
    chunks = descriptor_chunks(descriptor, count, transposed)
    data = machine.shared.load_by_tensor_cores(chunks, [thread], machine.tensor_memory.queue_of(thread))
    values = widener(product.operand_type)(data)
    return values.reshape(-1, count).T if transposed else values.reshape(count, -1)


def run_product(
    machine: Machine, product: Product, d: int, a: int, a_in_tensor_memory: bool, b: int, keeps: bool, thread: int
) -> None:
    memory = machine.tensor_memory
    # 64 rows take every other band: the first or the second half of each warp's lanes.
    bands, step = product.rows // BAND, 128 // product.rows
    if a_in_tensor_memory:
        if a >> 16 != d >> 16 or product.transposed_a:
            raise Fault("bad product", "an A in tensor memory must lie in the lanes of D, and not be transposed")
        words = memory.read_operand(memory.region(a, bands, step, _DEPTH_WORDS), thread)
        left = widener(product.operand_type)(np.ascontiguousarray(words))
    else:
        left = _read_shared(machine, a, product, True, thread)
    sums = left @ _read_shared(machine, b, product, False, thread).T
    memory.accumulate(memory.region(d, bands, step, product.columns), sums, keeps, thread)


@models("tcgen05.mma.cta_group::1")
def multiply_accumulate(op: Operation) -> Step:
    machine, (d_text, a_text, b_text, product_text, keep_text) = op.machine, op.operands(5)
    kind, a_in_tensor_memory, find_d = op.require(*_OPERAND_TYPES), a_text[0] == "[", _address(op, d_text)
    find_a = _address(op, a_text) if a_in_tensor_memory else op.source(a_text, "b64").item
    b, products, keeps = op.source(b_text, "b64"), op.source(product_text, "b32"), op.predicate(keep_text)

    def step(lanes: Lanes) -> None:
        for thread in lanes.index.tolist():
            product, d, a = product_of(int(products[thread]), kind), find_d(thread), find_a(thread)
            run_product(machine, product, d, a, a_in_tensor_memory, int(b[thread]), keeps()[thread], thread)

    return step


@models("tcgen05.commit.cta_group::1.mbarrier::arrive::one")
def commit(op: Operation) -> Step:
    """The arrival follows the thread's own products, and no other's."""
    op.type("b64")
    machine, ordering = op.machine, op.machine.ordering
    find_barriers = op.shared_addresses(op.operands(1)[0], op.take_space("shared"))

    def step(lanes: Lanes) -> None:
        for thread, address in zip(lanes.index[:, None], find_barriers(lanes).tolist(), strict=True):
            ordering.fence(thread, TENSOR, acquires=False)
            products = ordering.knowing(machine.tensor_memory.queue_of(int(thread[0])), ordering.tick())
            machine.mbarriers.find(address, thread).arrive(thread, 1, 0, products.merge(ordering.release(thread)))

    return step
