"""A lowered schedule, with the numbers that stand for its symbolic sizes in an explanation."""

from functools import cached_property

import te
from te.frontend.notebook.explain.sites import Site, evaluate, sites, weight
from te.ir import stmt as ir
from te.ir.expr import Expr, Var
from te.ir.rebind import free_variables

ASSUMED_SIZE = 1024


class Subject:
    def __init__(self, schedule: te.Schedule, target: te.Target) -> None:
        self.schedule, self.target = schedule, target
        self.function = te.lower(schedule)
        self.arrays = [
            x.target for x in self.function.parameters if isinstance(x.target, ir.Buffer)
        ]
        unknown = {var for array in self.arrays for size in array.shape for var in size.variables}
        unknown.update(self.function.flops.variables, free_variables(self.function.body))
        self.sizes: dict[Var, int] = {
            var: ASSUMED_SIZE
            for var in sorted(unknown, key=lambda var: var.serial)
            if var.dtype.startswith(("int", "uint"))
        }
        self.sites = list(sites(self.function.body))

    def number(self, expr: Expr) -> int:
        return int(evaluate(expr, self.sizes) or 0)

    @cached_property
    def stores(self) -> dict[te.Stage, list[Site]]:
        """The stores of each stage that runs in a call."""
        found: dict[te.Stage, list[Site]] = {}
        for site in self.sites:
            if site.stage is not None and isinstance(site.stmt, ir.Store):
                found.setdefault(site.stage, []).append(site)
        return found

    @cached_property
    def busiest(self) -> dict[te.Stage, Site]:
        """The store that each stage runs most, with the stages that do most first."""

        def work(site: Site) -> tuple[int, int]:
            return weight(site, self.sizes), len(site.accesses)

        found = [(stage, max(stores, key=work)) for stage, stores in self.stores.items()]
        return dict(sorted(found, key=lambda pair: work(pair[1]), reverse=True))
