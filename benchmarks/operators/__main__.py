"""te.auto_schedule beside its peers: python -m benchmarks.operators [suite ...]

Each library has a process of its own. Its result is checked against float64, and then they take
turns, each waiting for the last one's threads to stop spinning.
"""

import argparse

from benchmarks.operators import report, suites
from benchmarks.operators.race import LIBRARIES, PEERS, Contestant, Outcome, race
from benchmarks.operators.workloads import Product, Workload


def run_suite(suite: str, rows: list[Workload], threads: int, turns: int) -> list[Outcome]:
    has_products = any(isinstance(row, Product) for row in rows)
    names = [name for name in PEERS if has_products or name != "NumPy"]
    names += ["Halide", "te"] if suite == "table" else ["te"]
    absent = {name: reason for name in names if (reason := report.absence(name))}
    contestants = [Contestant(name, threads) for name in names if name not in absent]
    print(f"\n### {suite}\n\n{report.table_head(names)}", flush=True)
    outcomes = []
    for row in rows:
        outcomes.append(race(row, contestants, turns))
        print(report.table_row(outcomes[-1], names), flush=True)
    for contestant in contestants:
        contestant.stop()
    print(f"\n{report.summary(outcomes)}")
    for name, reason in absent.items():
        print(f"{name}'s column is empty, since {reason}.")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.operators", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"of {', '.join(suites.NAMES)}; all by default")
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="of the rows' labels")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="picks the shapes of the random suite")
    options = parser.parse_args()
    if unknown := set(options.suite) - set(suites.NAMES):
        parser.error(f"no suite is called {min(unknown)}: choose from {', '.join(suites.NAMES)}")
    if min(options.turns, options.threads) < 1:
        parser.error("--turns and --threads must be at least 1")
    if missing := [name for name in LIBRARIES if report.version(name) is None]:
        parser.error(f"install {' and '.join(missing)}: pip install -e '.[dev,benchmarks]'")
    chosen = {x: suites.rows(x, options.only, options.seed) for x in options.suite or suites.NAMES}
    if not any(chosen.values()):
        parser.error(f"no row has {options.only!r} in its label")
    print(report.heading(options.threads, options.turns))
    outcomes = []
    for suite, rows in chosen.items():
        if rows:
            outcomes += run_suite(suite, rows, options.threads, options.turns)
    if any(outcome.failed for outcome in outcomes):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
