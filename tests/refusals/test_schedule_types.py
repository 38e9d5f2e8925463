"""An argument of the wrong Python type is refused in te's words, whatever it is."""

import numpy as np
import pytest

import te
from tests.schedule.recipes import pipeline

# Each call is valid as written. Every argument is replaced in turn.
CALLS = [
    "s[C].split: i, 2, None, False",
    "s[C].split: i, None, 2",
    "s[C].tile: i, j, 2, 2",
    "s[C].fuse: i, j",
    "s[C].reorder: j, i",
    "s[C].vectorize: j",
    "s[C].unroll: j",
    "s[C].parallel: j",
    "s[C].pragma: j, 'auto_unroll_max_step', 4",
    "s[C].pragma: j, 'note', 4",
    "s[C].prefetch: B, j, 1",
    "s[B].compute_at: s[C], j",
    "s[B].set_scope: 'local'",
    "s[C].storage_align: i, 4, 1",
    "s[B].transform_layout: (lambda i, j: (j, i))",
    "s.cache_read: B, 'local', [C]",
    "s.cache_write: C, 'local'",
    "s.rfactor: C, k, 0",
    "s.__getitem__: C",
    "te.create_schedule: D.op",
    "te.lower: s, [D], 'main', None",
    "te.build: s, None, 'interpret'",
]
WRONG = (
    "None, True, -1, 1.5, float('nan'), 10**30, 2j, 'i', b'i', [], [None], [[C]], (i, j), {}, {1}, "
    "{1: 2}, object(), int, len, np.arange(3), np.float32(2), np.str_('local'), te.const(2.5), "
    "te.var('x', 'float32'), i + 1, i < 2, k, C, C.op, C[0], C[0, 0], s, s[C], scalar"
)


def scope():
    s, B, C, D = pipeline((2, 3, 2))
    (i, j), (k,), scalar = C.op.axis, C.op.reduce_axis, te.placeholder((), "int32")
    return {**locals(), "te": te, "np": np}


@pytest.mark.parametrize("call", CALLS)
def test_wrong_type_is_refused_or_works(call):
    function, arguments = call.split(": ", 1)
    escaped = []
    for position in range(len(eval(f"[{arguments}]", scope()))):
        for number in range(len(eval(WRONG, scope()))):
            names = scope()
            s, values = names["s"], eval(f"[{arguments}]", names)
            values[position] = eval(WRONG, names)[number]
            before = s.as_python()
            try:
                eval(function, names)(*values)
                before = s.as_python()
                compile(before, "as_python", "exec")
                str(te.lower(s))
            except Exception as error:
                if not isinstance(error, te.Error) or isinstance(error, te.InternalError):
                    escaped.append(f"argument {position} = {values[position]!r}: {error!r}")
                assert s.as_python() == before
    assert not escaped, "\n".join(escaped)


@pytest.mark.parametrize("name", [None, 3, b"f", ["f"]])
def test_name_of_any_type_is_only_a_label(name):
    s = pipeline()[0]
    assert str(te.lower(s, name=name)).startswith("def ")
    te.build(s, name=name, target="interpret")
