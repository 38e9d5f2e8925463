"""What holds for every primitive."""

import re

import pytest

import te
from tests.schedule.checks import check, text, verify
from tests.schedule.recipes import RECIPES, SIZES, pipeline, values


def scheduled(name, sizes=SIZES):
    s, *tensors = pipeline(sizes)
    RECIPES[name](s, *tensors)
    return s


def instructions(s):
    """The assembly, without the labels, which follow the names of loops and stages."""
    lines = re.findall(r"^\t[a-z].*", te.build(s).get_source("asm"), re.MULTILINE)
    return [re.sub(r"(\.L|\bte\.|//).*", "", line) for line in lines]


@pytest.fixture(scope="module")
def plain_instructions():
    return instructions(pipeline()[0])


@pytest.mark.parametrize("name", RECIPES)
def test_result_is_kept_on_fixed_sizes(name):
    check(scheduled(name), *values(*SIZES))


@pytest.mark.parametrize("name", RECIPES)
def test_one_kernel_serves_every_size(name):
    s = scheduled(name, [te.var(label) for label in "mnl"])
    text(s)
    verify(te.build(s, target="interpret"), *values(3, 5, 7))
    kernel = te.build(s)
    for sizes in [SIZES, (1, 1, 1), (8, 16, 4), (2, 67, 3), (3, 5, 0), (0, 5, 3), (3, 0, 2)]:
        verify(kernel, *values(*sizes))


@pytest.mark.parametrize("name", RECIPES)
def test_lowered_text_shows_the_change(name):
    assert text(scheduled(name)) != text(pipeline()[0])


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "set_scope"])
def test_machine_code_shows_the_change(name, plain_instructions):
    assert instructions(scheduled(name)) != plain_instructions


def test_scope_is_only_a_label_on_a_cpu(plain_instructions):
    assert instructions(scheduled("set_scope")) == plain_instructions


@pytest.mark.parametrize("name", RECIPES)
def test_lowering_leaves_the_schedule_as_it_was(name):
    def state():
        stages = [(id(x.op), x.scope, list(map(id, x.all_iter_vars)), repr(x)) for x in s.stages]
        return s.as_python(), stages

    s = scheduled(name)
    before, first = state(), text(s)
    te.build(s, target="interpret")
    assert (state(), text(s)) == (before, first)
