"""LLVM, the interpreter and plain Python agree on random pipelines under random schedules."""

import random
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import te
from te.arith import interval
from te.codegen import memory
from te.codegen.llvm import arithmetic
from te.codegen.passes import compensate_sums, peel_tails, plan_memory
from te.ir import make
from te.ir.stmt import Store
from te.schedule import reassociation, relations
from te.schedule.lowering import reduction_nest
from te.schedule.lowering.scans import folding
from te.schedule.scans.dependences import Order
from tests.fuzz.automatic import run_automatic
from tests.fuzz.floats import FloatProgram
from tests.fuzz.folds import Folded
from tests.fuzz.passes import run_with_passes
from tests.fuzz.products import run_automatic_product, run_plain_product, run_product_by_hand
from tests.fuzz.programs import Program
from tests.fuzz.recurrences import Recurrence
from tests.fuzz.sparse import Sparse
from tests.fuzz.trial import run_trial

ROOT = Path(__file__).parents[2]
SEEDED = {"derandomize": True, "database": None, "deadline": None}


def test_no_schedule_changes_the_answer(sweep_size):
    @settings(max_examples=sweep_size(20, 120), suppress_health_check=list(HealthCheck), **SEEDED)
    @given(st.randoms(use_true_random=False))
    def check(rng):
        run_trial(rng)

    check()


def test_most_random_schedules_are_accepted_and_right(sweep_size):
    # Hypothesis favours small cases, and these are drawn evenly.
    refusals = [run_trial(random.Random(seed))[0] for seed in range(sweep_size(50, 200))]
    assert refusals.count(None) > 0.85 * len(refusals)


def test_a_pass_that_keeps_the_meaning_keeps_the_answer(sweep_size):
    kinds = enumerate([Program, FloatProgram, Recurrence] * sweep_size(3, 40))
    refusals = [run_with_passes(random.Random(n), kind=kind)[0] for n, kind in kinds]
    assert refusals.count(None) > 0.6 * len(refusals)


def test_random_gpu_schedules_are_accepted_and_right(cuda_target, sweep_size):
    kinds = enumerate([Program, Program, FloatProgram] * sweep_size(7, 36))
    refusals = [run_trial(random.Random(n), [cuda_target], kind=kind)[0] for n, kind in kinds]
    assert refusals.count(None) > 0.85 * len(refusals)


@pytest.mark.parametrize(
    "run",
    [run_product_by_hand, run_automatic_product, partial(run_automatic_product, at_random=True)],
    ids=["by hand", "automatically", "as the tuner may"],
)
def test_random_products_on_tensor_cores_are_right(run, sweep_size):
    sources = [run(random.Random(seed)).get_source() for seed in range(sweep_size(4, 60))]
    assert sum("te_mma(" in x or "te_wgmma" in x for x in sources) >= len(sources) / 2


def test_random_pipelines_and_swizzles_are_right(sweep_size):
    sources = [run_plain_product(random.Random(n)).get_source() for n in range(sweep_size(4, 60))]
    assert any("te_copy_async" in x for x in sources)


def test_floats_keep_their_bits_under_any_schedule(sweep_size):
    seeds = range(sweep_size(35, 150))
    refusals = [run_trial(random.Random(seed), kind=FloatProgram)[0] for seed in seeds]
    assert refusals.count(None) > 0.85 * len(refusals)
    for seed in range(sweep_size(10, 50)):
        run_automatic(random.Random(seed), at_random=seed % 2, kind=FloatProgram)


@pytest.mark.parametrize("kind", [Recurrence, Folded, Sparse])
def test_scans_folds_scatters_and_masks(kind, cuda_target, sweep_size):
    seeds = range(10, 10 + sweep_size(6, 80))
    refusals = [run_trial(random.Random(seed), kind=kind)[0] for seed in seeds]
    assert refusals.count(None) >= 0.5 * len(refusals)
    for seed in seeds[: sweep_size(1, 20)]:
        run_automatic(random.Random(seed), at_random=seed % 2, kind=kind)
        run_trial(random.Random(seed), [cuda_target], kind=kind)


def drop_split_guards(patch):
    patch.setattr(relations.Unfolding, "guards", lambda self, values: [])


def guard_only_the_root_axes(patch):
    guards = relations.Unfolding.guards

    def outermost(self, values):
        made = {axis for r in self.relations for axis in relations.inputs_and_outputs(r)[1]}
        return guards(self, {axis: x for axis, x in values.items() if axis not in made})

    patch.setattr(relations.Unfolding, "guards", outermost)


def forget_a_second_read(patch):
    patch.setattr(interval.Relaxer, "union", lambda self, a, b: a)


def restart_the_sum_on_every_pass(patch):
    patch.setattr(reduction_nest.ReductionNest, "first_pass", lambda *_: (make.le(0, 0),) * 2)


def take_a_partial_tile_as_full(patch):
    patch.setattr(peel_tails, "at_least_zero", lambda form: make.le(0, 0))


def share_scratch_too_early(patch):
    patch.setattr(plan_memory, "_LARGEST_ON_STACK", 0)
    patch.setattr(memory.Lifetime, "meets", lambda *_: False)


@pytest.mark.parametrize(
    "plant, target",
    [
        (drop_split_guards, "interpret"),
        (guard_only_the_root_axes, "interpret"),
        (forget_a_second_read, "interpret"),
        (restart_the_sum_on_every_pass, "interpret"),
        (share_scratch_too_early, "llvm"),
    ],
)
def test_a_planted_bug_is_caught(plant, target, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((AssertionError, te.Error), match=r"not equal|reads|writes"):
        for seed in range(300):
            run_trial(random.Random(seed), [target])


@pytest.mark.long
@pytest.mark.parametrize(
    "owner, name, answer",
    [
        (Order, "objection", None),
        (Order, "allows_window", True),
        (folding, "_updates_in_place", True),
    ],
)
def test_a_planted_fault_of_scans_is_caught(owner, name, answer, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *_: answer)
    with pytest.raises((AssertionError, te.Error), match=r"not equal|reads|writes"):
        for seed in range(10, 1000):
            run_trial(random.Random(seed), ["interpret"], kind=Recurrence)


def let_llvm_fuse_multiplies(patch):
    patch.setattr(
        arithmetic,
        "_FLOAT_OPCODES",
        {k: f"{v} contract" for k, v in arithmetic._FLOAT_OPCODES.items()},
    )


def skip_the_rounding_of_16_bit_floats(patch):
    exact = arithmetic.Arithmetic._float

    def in_float32(self, op, dtype, args):
        return exact(self, op, "float32" if "16" in dtype else dtype, args)

    patch.setattr(arithmetic.Arithmetic, "_float", in_float32)


def drop_nan_from_a_maximum(patch):
    def extremum(self, op, a, b):
        return self.function.intrinsic(f"{op}num", a, b)

    patch.setattr(arithmetic.Arithmetic, "_float_extremum", extremum)


def forget_a_block_of_a_sum(patch):
    patch.setattr(compensate_sums, "_kahan", lambda total, error, term: (Store(total, term),))


def regroup_any_reducer(patch):
    patch.setattr(reassociation, "objection", lambda *_: None)


# Each with the first seed that shows it, where the search starts.
FLOAT_FAULTS = {
    let_llvm_fuse_multiplies: 79,
    skip_the_rounding_of_16_bit_floats: 20,
    drop_nan_from_a_maximum: 152,
    forget_a_block_of_a_sum: 14,
    regroup_any_reducer: 213,
}


@pytest.mark.parametrize("plant", FLOAT_FAULTS)
def test_a_planted_fault_of_floats_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="not equal"):
        for seed in range(FLOAT_FAULTS[plant], 3000):
            run_trial(random.Random(seed), ["llvm"], kind=FloatProgram)


def test_a_guard_dropped_after_lowering_is_caught():
    """The wrong kernel may crash, so it gets a process of its own."""
    script = (
        "import pytest, random\n"
        "from tests.fuzz.test_random_schedules import run_trial, take_a_partial_tile_as_full\n"
        "take_a_partial_tile_as_full(pytest.MonkeyPatch())\n"
        "for seed in range(300): run_trial(random.Random(seed), ['llvm'])\n"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == -signal.SIGSEGV or "not equal" in result.stderr
