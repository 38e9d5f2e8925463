"""Finds cliffs: python -m benchmarks.sweep [--seeds FIRST COUNT] [--only WORDS]

Each seed draws one piece of each kind. The contestants have a process each, and take turns. The
pieces are then ranked by the faster peer's time over te's.
"""

import argparse
import itertools

from benchmarks.sweep.pieces import KINDS, draw
from benchmarks.sweep.race import rank


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 3), metavar=("FIRST", "COUNT"))
    parser.add_argument("--only", default="", metavar="WORDS", help="of the kinds' names")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if not (kinds := [kind for kind in KINDS if options.only in kind]):
        parser.error(f"no kind has {options.only!r} in its name: {', '.join(KINDS)}")
    first, count = options.seeds
    seeded = itertools.product(range(first, first + count), kinds)
    rank((draw(kind, seed) for seed, kind in seeded), options.threads, options.turns)


if __name__ == "__main__":
    main()
