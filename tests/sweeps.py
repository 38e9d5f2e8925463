"""Which tests run in `make test`, and which in `make test-long`.

- `@pytest.mark.long` runs only in `make test-long`.
- `@pytest.mark.sweep` runs all its cases there. `make test` runs a seeded share, in which each
  value of each parameter occurs. With `sweep(cases=n)` the share is n cases, as varied as can be.
- A test that takes the fixture `sweep_size` runs in both, at the two sizes that it names.

`make test-gpu` runs the last two kinds in full.
"""

import random
from collections import defaultdict


def are_full(config):
    return config.getoption("--long") or config.getoption("--gpu")


def select(items, config):
    """The set of the items that are to run."""
    long = {x for x in items if x.get_closest_marker("long")}
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.path, item.originalname].append(item)
    swept = {item for cases in sweeps.values() for item in cases}
    if config.getoption("--long"):
        return long | swept | {x for x in items if "sweep_size" in x.fixturenames}
    if are_full(config):
        return set(items) - long
    shares = {item for cases in sweeps.values() for item in _share(cases)}
    return (set(items) - swept | shares) - long


def _share(items):
    """Takes, again and again, the case with the most values that no earlier one had."""
    count = items[0].get_closest_marker("sweep").kwargs.get("cases")
    left = random.Random(items[0].originalname).sample(items, len(items))
    unseen = {x: {(name, repr(value)) for name, value in x.callspec.params.items()} for x in left}
    share = []
    while unseen and (len(share) < count if count else any(unseen.values())):
        share.append(max(unseen, key=lambda item: len(unseen[item])))
        seen = unseen.pop(share[-1])
        for values in unseen.values():
            values -= seen
    return share
