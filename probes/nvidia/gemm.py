"""Keeps a GPU busy with large single-precision products in bare cuBLAS, and checks every entry."""

import operator
import os
import statistics
from array import array
from ctypes import byref, c_float, c_size_t, c_void_p
from typing import Any, Dict, List, Tuple

from ..runtime.steps import DRIVER_LIMIT, WrongResult, step
from .cublas import call, open_located
from .libcuda import Driver

ORDER = 4096
# A's rows and B's columns repeat, so that the CPU can know the whole product. Primes share no factor with a tile.
DISTINCT_ROWS, DISTINCT_COLUMNS = 13, 11
BATCHES, LONGEST_BATCH = 4, 2000


def repeated(values: List[int]) -> bytes:
    return (array("f", values) * (ORDER // len(values) + 1))[:ORDER].tobytes()


def random_lines(number: int) -> List[List[int]]:
    # Small whole numbers are exact in any order of summing, and positive ones never give a negative zero.
    return [[byte % 16 + 1 for byte in os.urandom(ORDER)] for _ in range(number)]


class Product:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.handle = driver, c_void_p()
        rows, columns = random_lines(DISTINCT_ROWS), random_lines(DISTINCT_COLUMNS)
        self.expected = [repeated([sum(map(operator.mul, row, column)) for row in rows]) for column in columns]
        b_columns = [repeated(column) for column in columns]
        self.a = driver.upload(b"".join(repeated(list(column)) for column in zip(*rows)))
        self.b = driver.upload(b"".join(b_columns[number % DISTINCT_COLUMNS] for number in range(ORDER)))
        self.c = driver.allocate(4 * ORDER * ORDER)
        call("cublasCreate_v2", byref(self.handle))

    def multiply(self, times: int) -> None:
        one, zero, n = byref(c_float(1)), byref(c_float(0)), ORDER
        for _ in range(times):
            call("cublasSgemm_v2", self.handle, 0, 0, n, n, n, one, self.a, n, self.b, n, zero, self.c, n)

    def verify(self) -> None:
        product, size, wrong = self.driver.download(self.c, 4 * ORDER * ORDER), 4 * ORDER, 0
        for number in range(ORDER):
            ours, theirs = self.expected[number % DISTINCT_COLUMNS], product[number * size : (number + 1) * size]
            if ours != theirs:
                wrong += sum(map(operator.ne, array("I", ours), array("I", theirs)))
        if wrong:
            raise WrongResult(f"{wrong} of {ORDER * ORDER} entries of the product are wrong")

    def batch(self, times: int) -> float:
        """Returns the seconds for one product."""
        self.driver.call("cuMemsetD8_v2", self.c, 0, c_size_t(4 * ORDER * ORDER))
        seconds = self.driver.timed(lambda: self.multiply(times))
        self.verify()
        return seconds / times


def warm_up(driver: Driver, which_cublas: Dict[str, Any]) -> Tuple[Product, float]:
    open_located(**which_cublas)
    product = Product(driver)
    product.multiply(1)
    return product, driver.timed(lambda: product.multiply(1))


def sustain(product: Product, seconds_each: float, seconds: float) -> float:
    """Returns operations a second."""
    times = max(1, min(LONGEST_BATCH, round(seconds / BATCHES / seconds_each)))
    return 2 * ORDER**3 / statistics.median(product.batch(times) for _ in range(BATCHES))


def measure_rate(index: int, which_cublas: Dict[str, Any], seconds: float) -> None:
    driver = Driver()
    ready: List[Tuple[Product, float]] = []
    step("context", lambda: driver.enter_context(index), DRIVER_LIMIT)
    # No limit: cuBLAS may page in or compile its kernels.
    step("start", lambda: ready.append(warm_up(driver, which_cublas)))
    step("rate", lambda: sustain(*ready[0], seconds), DRIVER_LIMIT + 2 * seconds)
