"""The planned offsets keep live buffers apart, and waste little."""

import itertools
import random

from te.codegen.memory import Lifetime, Request, place
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Var, const

N, M = Var("n"), Var("m")


def random_requests(chance, sizes):
    return {
        ir.Buffer("b", "uint8", ()): Request(
            chance.choice(sizes),
            Lifetime(birth, birth + chance.choice([0, 1, 1, 1, 4, 11])),
            alignment=chance.choice([1, 4, 64]),
        )
        for birth in range(60)
    }


def waste(requests, plan, values):
    """Checks the plan at these sizes, and returns its total over the least possible."""
    offsets = dict(zip(plan.offsets, walk.evaluate([*plan.offsets.values()], values), strict=True))
    sizes = {x: walk.evaluate([each.size], values)[0] for x, each in requests.items()}
    (total,) = walk.evaluate([plan.total], values)
    for a, b in itertools.combinations(requests, 2):
        is_apart = max(offsets[a], offsets[b]) >= min(offsets[a] + sizes[a], offsets[b] + sizes[b])
        assert is_apart or not requests[a].lifetime.meets(requests[b].lifetime)
    assert all(
        at % requests[x].alignment == 0 and at + sizes[x] <= total for x, at in offsets.items()
    )
    alive = ([x for x in sizes if requests[x].lifetime.meets(Lifetime(t, t))] for t in range(72))
    return total / max(sum(map(sizes.get, each)) for each in alive)


def test_constant_sizes():
    chance, ratios = random.Random(0), []
    for _ in range(30):
        requests = random_requests(chance, [const(x) for x in (0, 12, 4000, 16384, 80000, 200000)])
        plan = place(requests)
        ratios.append(waste(requests, plan, {}))
        chosen = {x: each._replace(offset=int(plan.offsets[x])) for x, each in requests.items()}
        assert place(chosen).total is plan.total
    assert max(ratios) < 1.3 and sum(ratios) / len(ratios) < 1.05


def test_symbolic_sizes_are_apart_at_any_values():
    chance, ratios = random.Random(1), []
    sizes = [const(640), make.mul(N, 256), make.mul(N, 1024), make.mul(N, M), make.add(M, 3)]
    for _ in range(8):
        requests = random_requests(chance, sizes)
        plan = place(requests)
        for n, m in (0, 0), (1, 5000), (700, 1):
            waste(requests, plan, {N: n, M: m})
        ratios.append(waste(requests, plan, {N: 128, M: 128}))
    assert max(ratios) < 1.3
