"""Holds our kernels to the modes of tcgen05 instructions for which Triton's PTX gives a second author."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from tests.emulator import test_triton
from xqajit.emulator.instructions import tcgen05


@contextmanager
def _collected():
    seen, run_product, warp_regions = set(), tcgen05.run_product, tcgen05.warp_regions

    def multiply(machine, product, d, a, a_in_tensor_memory, b, *others):
        a_layout = "tensor memory" if a_in_tensor_memory else (a >> 32, product.transposed_a)
        seen.add((product.rows, d >> 16, a_layout, b >> 32, product.transposed_b, product.operand_type == "e4m3"))
        seen.update([product.operand_type], ["several panels"] * (product.transposed_b and product.columns > 64))
        run_product(machine, product, d, a, a_in_tensor_memory, b, *others)

    def move(machine, shape, address, *others):
        seen.add((shape, (address >> 16) % 32))
        return warp_regions(machine, shape, address, *others)

    with patch.multiple(tcgen05, run_product=multiply, warp_regions=move):
        yield seen


@cache
def _tritons():
    with _collected() as seen:
        for fixture in ("tcgen05_two_boxes", "tcgen05_specialized"):
            test_triton.check_two_products(fixture)
        for fixture in test_triton.PAIRS_OF_PRODUCTS:
            test_triton.check_pair_of_products(fixture)
        test_triton.test_every_shape_of_tensor_memory_keeps_the_order()
    return seen


@contextmanager
def only_tritons_modes():
    with _collected() as ours:
        yield
    assert ours and ours <= _tritons()
