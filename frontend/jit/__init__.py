"""`te.jit`: a function of arrays as a kernel.

`function.py` is the decorated function, and `variants.py` chooses what stays symbolic. `tracing.py`
runs the function on tensors, with the names of `shadows.py` and the symbolic numbers of
`numbers.py`. `captured.py` notices when something else that it reads has changed. `structures.py`
and `places.py` take a call's arguments apart.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from te.errors import DefinitionError
from te.frontend.building import Scheduler
from te.frontend.jit.function import Jitted
from te.frontend.jit.variants import Options
from te.operators import check_callable
from te.targets.target import Target


def jit(
    function: Callable[..., Any] | None = None,
    *,
    schedule: Scheduler | None = None,
    target: str | Target | None = None,
    log: str | os.PathLike[str] | None = None,
) -> Any:
    """Compiles a function of arrays at its first call. It gives what the function gives in NumPy.

    `schedule(outputs, target)` returns a schedule of your own, or None. `target` is by default
    where the arrays lie. `log` is a file of tuning records, which `tune` adds to.
    """
    if schedule is not None:
        check_callable(schedule, "The schedule of te.jit", ["outputs", "target"])
    if function is None:
        return functools.partial(jit, schedule=schedule, target=target, log=log)
    if not callable(function):
        raise DefinitionError(f"te.jit takes a function, got {function!r}.")
    return Jitted(function, Options(schedule, None if target is None else Target(target), log))
