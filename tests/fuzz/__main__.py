"""A long run of random schedules: python -m tests.fuzz --count 50000

The seed decides the kind of each case: see `CASES`.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

from tqdm import tqdm

from tests.fuzz.automatic import run_automatic
from tests.fuzz.floats import FloatProgram
from tests.fuzz.folds import Folded
from tests.fuzz.products import run_automatic_product, run_plain_product, run_product_by_hand
from tests.fuzz.programs import Program
from tests.fuzz.recurrences import Recurrence
from tests.fuzz.sparse import Sparse
from tests.fuzz.trial import run_trial

_OTHER_WAYS = "automatically", "as the tuner may", "for a GPU"
_PRODUCTS = {
    "by hand": run_product_by_hand,
    "without tensor cores": run_plain_product,
    "automatically": run_automatic_product,
    "as the tuner may": partial(run_automatic_product, at_random=True),
}
# In each run of seeds: the values, and how they are scheduled. A GPU case is the slowest.
CASES = [
    *[(FloatProgram, "by hand")] * 60,
    *[(FloatProgram, "automatically")] * 20,
    *[(FloatProgram, "as the tuner may")] * 4,
    *[(FloatProgram, "for a GPU")] * 2,
    *[(Program, "by hand")] * 10,
    *[(Program, "automatically")] * 2,
    *[(Program, "as the tuner may")] * 1,
    *[(Program, "for a GPU")] * 1,
    *[(kind, "by hand") for kind in (Recurrence, Folded, Sparse)] * 7,
    *[(kind, how) for kind in (Recurrence, Folded, Sparse) for how in _OTHER_WAYS],
    *[("a product", how) for how in _PRODUCTS],
]


def run_case(seed, show=False):
    """Why the schedule was refused, or None."""
    (kind, how), rng = CASES[seed % len(CASES)], random.Random(seed)
    if kind == "a product":
        _PRODUCTS[how](rng, show)
        return None
    if how in ("automatically", "as the tuner may"):
        run_automatic(rng, show, how != "automatically", kind)
        return None
    targets = ["cuda -emulate"] if how == "for a GPU" else ["interpret", "llvm"]
    return run_trial(rng, targets, show, kind)[0]


def outcome_of(seed):
    faulthandler.enable()
    note = Path(os.environ["TE_CACHE_DIR"], f"seed-{os.getpid()}")  # what a crash leaves
    note.write_text(str(seed))
    try:
        return run_case(seed) or "right"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = " ".join(str(error).split())[:200]
        print(f"seed {seed}: {error!r:.20} in {place.name}: {message}", flush=True)
        return "FAILED"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=50000)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--show", type=int, metavar="SEED", help="print and run one case")
    options = parser.parse_args()
    if options.show is not None:
        print(run_case(options.show, show=True) or "right")
        return 0
    seeds, outcomes = range(options.first, options.first + options.count), Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        try:
            for outcome in tqdm(pool.map(outcome_of, seeds, chunksize=25), total=len(seeds)):
                outcomes[outcome] += 1
        except BrokenProcessPool:
            notes = Path(os.environ["TE_CACHE_DIR"]).glob("seed-*")
            print("One of these seeds crashed:", *(note.read_text() for note in notes))
            outcomes["FAILED"] += 1
    print("", *(f"{count:7}  {outcome}" for outcome, count in outcomes.most_common()), sep="\n")
    return "FAILED" in outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TE_CACHE_DIR"]:
        sys.exit(main())
