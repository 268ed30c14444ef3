"""What compiles means what it means in Python."""

import types

import numpy as np
import pytest

from marlcore.games import GameCodeError
from tests.compiled.jit.programs import (
    arrays,
    assert_means_the_same,
    containers,
    idioms,
    language,
    programs_of,
)

QUICK = programs_of(language)
SLOW = programs_of(containers) + programs_of(arrays) + programs_of(idioms)
PROGRAMS = [*QUICK, *(pytest.param(program, marks=pytest.mark.heavy) for program in SLOW)]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program(program):
    assert_means_the_same(program)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "program", [p for p in QUICK + programs_of(containers) if p is not language.suppressing]
)
def test_a_program_without_its_source(program):
    code = program.__code__.replace(co_filename="<stdin>")
    assert_means_the_same(program, compiled=types.FunctionType(code, program.__globals__))


def test_what_would_mean_something_else_is_refused():
    def program(n):
        grid = np.zeros((2, 2))
        if n == 0:
            grid.diagonal()[0] = 1
        elif n == 1:
            np.broadcast_to(grid, (3, 2, 2))[0] = 1
        else:
            idioms.Capped(n, 0)

    with pytest.raises(GameCodeError, match=r"(?s)view read-only.*view read-only.*own __new__"):
        assert_means_the_same(program)
