"""Tiles at a row and column offset of a larger matrix."""

from collections.abc import Iterator
from functools import partial
from itertools import product as combinations
from typing import get_args

import numpy as np

from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.spirv.types import align
from tracetool.workflows.suite.case import Random, SuiteCase, type_names
from tracetool.workflows.suite.device_profile import DeviceProfile, product_of
from tracetool.workflows.suite.inputs import whole_numbers
from tracetool.workflows.suite.multiply_add import Operands, depth_of, exact_result, largest_exact_input, product_case
from tracetool.workflows.suite.tile_windows import Place, alignment, offset_windows, window_case

_TILES = {"bf16 bf16 f32": ("16 32", "16 16", "8 16"), "s8 s8 s32": ("16 64", "16 32", "8 32")}
"""N and K of the tiles that SYCL's test has for these types, each with 1 to 8 rows."""


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    for matrix, place, column_major in combinations(profile.matrices, get_args(Place), (False, True)):
        size = matrix.type.size
        if place != "words" or (size < 4 and alignment(matrix, column_major) * size % 4 == 0):
            windows = partial(offset_windows, matrix, column_major)
            topic = f"tile-{matrix.type}-{place}"
            yield window_case(topic, matrix, profile.lanes, place, windows, column_major=column_major)

    products = list(profile.products)
    if profile.takes_any_shape:
        tiles = [f"{tile} {kind}" for kind, tiles in _TILES.items() for tile in tiles]
        products += [product_of(f"{rows} {tile}") for tile in tiles for rows in range(1, 9)]
    for product in products:
        if product.k * product.b.size % 4 == 0 and not product.saturating:
            operands = partial(_operands, product)
            yield product_case(f"tiled-product-{type_names(product)}", product, profile.lanes, operands, "packed")


def _operands(product: MatrixProduct, rng: Random) -> Operands:
    """Operands 16 tiles high, and 128 wide and deep. Inputs reach ±50 where that is exact, and C is 1."""
    m, n, k = 16 * product.m, align(128, product.n), depth_of(product, 128)
    peak = min(50, largest_exact_input(product, k))
    a, b = whole_numbers(rng, product.a, (m, k), peak), whole_numbers(rng, product.b, (k, n), peak)
    return exact_result(product, a, b, np.ones((m, n), product.c.dtype))
