"""What compiles means what it means in Python."""

import types

import pytest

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
