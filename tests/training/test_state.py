"""What a user's module keeps on `self` comes back from a checkpoint as it was."""

import pytest

pytest.importorskip("torch")

import enum
import itertools
import json
import logging
import tempfile
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import torch
from torch import nn

from marlcore.training.runs.encoding import Instance, decode, encode
from marlcore.training.runs.state import load_state, state_of

pytestmark = pytest.mark.heavy
CPU = torch.device("cpu")
Cell = namedtuple("Cell", "x y")
Phase = enum.Enum("Phase", "EXPLORE EXPLOIT")


@dataclass(slots=True)
class Slotted:
    count: int = 0


@dataclass(frozen=True)
class Key:
    name: str


class Holder(nn.Module):
    def __init__(self, kept=None):
        super().__init__()
        self.kept = kept


def carried(source, target):
    arrays = {}
    text = json.dumps(encode(state_of(source), arrays, "state"))
    load_state(target, decode(json.loads(text), arrays), CPU)
    return target


def local_object():
    @dataclass
    class Local:
        count: int

    return Local(3)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (Slotted(), Slotted(5)),
        (Phase.EXPLORE, Phase.EXPLOIT),
        (Counter(), Counter({Cell(1, 2): 3, Cell(0, 0): 1})),
        ({}, {Phase.EXPLORE: 1, Phase.EXPLOIT: 2, Key("a"): 3, Key("b"): 4}),
        (set(), {Cell(1, 2)}),
        ([], [frozenset([1]), {2}, Slotted(1), local_object()]),
        ({}, {1: Counter("aab"), 2: deque([1], 2), 3: defaultdict(list), 4: OrderedDict(a=1)}),
        (0, Cell(1, 2)),
    ],
)
def test_a_value_keeps_its_contents_and_its_classes(first, later):
    kept = carried(Holder(later), Holder(first)).kept
    assert kept == later and repr(kept) == repr(later)


def test_a_nested_defaultdict_goes_on_counting():
    first, later = (defaultdict(lambda: defaultdict(lambda: 10)) for _ in range(2))
    later["a"]["b"] += 1
    kept = carried(Holder(later), Holder(first)).kept
    assert (kept["a"]["b"], kept["a"]["c"]) == (11, 10)


@pytest.mark.parametrize("first", [None, torch.zeros(0)])
def test_a_buffer_may_grow(first):
    source, target = Holder(), Holder()
    source.register_buffer("seen", torch.arange(3.0))
    target.register_buffer("seen", first)
    assert dict(carried(source, target).named_buffers())["seen"].tolist() == [0, 1, 2]


def test_what_is_beside_a_thing_that_cannot_be_saved_is_kept():
    source, target = (
        Holder({"log": logging.getLogger("a"), "ids": itertools.count(), "count": Slotted(count)})
        for count in (7, 0)
    )
    with pytest.warns(UserWarning, match="cannot hold a itertools:count"):
        kept = carried(source, target).kept
    assert kept["count"].count == 7 and next(kept["ids"]) == 0


def test_a_file_cannot_make_an_object_that_acts_when_it_is_dropped(tmp_path):
    (file := tmp_path / "precious").touch()
    contents = {"file": None, "name": str(file), "delete": True}
    state = {"kept": Instance(f"{tempfile.__name__}:_TemporaryFileCloser", contents)}
    with pytest.raises(ValueError, match="__init__ must make"):
        load_state(Holder(), state, CPU)
    assert file.exists()
