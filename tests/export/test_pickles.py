"""Kernels travel to other processes."""

import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

from numpy.testing import assert_array_equal

import te
from te.runtime.export import metadata, records
from te.runtime.signature import Signature, dimension, evaluate
from tests.export import kernels
from tests.export.kernels import LOOKED_UP, ROWS, TABLE
from tests.export.test_round_trips import check_behaviour


def test_kernels_run_in_a_worker(lookup, library):
    sent = lookup, te.load_module(library), kernels.lookup("cuda -emulate")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for kernel in sent:
            result = pool.submit(operator.call, kernel, TABLE, ROWS, 0.5).result(timeout=200)
            assert_array_equal(result, LOOKED_UP)


def test_an_unpickled_kernel_can_do_all_that_the_built_one_can(lookup, tmp_path):
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(lookup))))
    check_behaviour(copy)
    assert copy.get_source() == lookup.get_source()
    copy.export_library(tmp_path / "x.so")
    check_behaviour(te.load_module(tmp_path / "x.so"))


def test_a_deep_formula_with_shared_terms_stays_small():
    flops = dimension(0, 0)
    for _ in range(5000):
        flops = te.max(flops, flops + 1)
    writer = metadata.Writer()
    record = records.pack(writer.kernel(Signature("f", (), flops=flops), ()), writer.payload)
    assert len(record) < 400_000
    read = metadata.Reader(*records.unpack(record)[:2]).signature()
    assert evaluate(read.flops, [(7,)]) == 5007
