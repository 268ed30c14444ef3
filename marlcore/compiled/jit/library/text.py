"""Words. The methods that games use at every step are here, and Python answers the others."""

import enum

from marlcore.compiled.jit.objects.hashing import WORD_FACTOR
from marlcore.compiled.jit.translator.arithmetic import (
    bits_of,
    is_float,
    is_plain_int,
    is_pythons,
    whole,
)
from marlcore.compiled.jit.translator.containers import (
    address,
    code_at,
    letter,
    new_word,
    set_code,
    word_length,
)
from marlcore.compiled.jit.translator.emitter import methods_of, shared, stands_for
from marlcore.compiled.jit.translator.host import in_python, python_text
from marlcore.compiled.jit.translator.instances import as_word, is_instance, member_table_of
from marlcore.compiled.jit.translator.operators import is_known, is_number, per_kind
from marlcore.compiled.jit.translator.tuples import checked_position, is_flat_tuple

_ASCII = 128


def _sealed(word):
    """Give a word that has been written its hash."""
    code = len(word)
    for at in range(len(word)):
        code = (code ^ code_at(word, at)) * WORD_FACTOR
    set_code(word, -1, code >> 2 & 2**62 - 1)
    return word


def _write(word, start, piece):
    for at in range(len(piece)):
        set_code(word, start + at, code_at(piece, at))
    return start + len(piece)


def joined(*pieces):
    word, at = new_word(sum(len(piece) for piece in pieces)), 0
    for piece in pieces:
        at = _write(word, at, piece)
    return _sealed(word)


@shared
def _digits(number):
    count, rest = 1 + (number < 0), number
    while rest >= 10 or rest <= -10:
        count, rest = count + 1, rest // 10 if rest > 0 else -(rest // -10)
    word, rest = new_word(count), -abs(number)
    for at in range(count - 1, -1, -1):
        set_code(word, at, ord("0") + -(rest % -10))
        rest = -(rest // -10)
    if number < 0:
        set_code(word, 0, ord("-"))
    return _sealed(word)


@stands_for(str)
def _str(value=""):
    return per_kind(_as_text, value, str)


@stands_for(format)
def _format(value, spec=""):
    return (
        per_kind(_as_text, value, format)
        if is_known(spec) and not spec
        else python_text(format, value, spec)
    )


def _as_text(value, function):
    if isinstance(value, enum.Enum):
        return member_table_of(value, function)
    if isinstance(value, str):
        return value
    if is_plain_int(value):
        return _digits(int(value))
    if is_instance(value) and type(value).__format__ is object.__format__:
        if type(value).__str__ is not object.__str__:
            return value.__str__()
        if type(value).__repr__ is not object.__repr__ and not hasattr(
            value, "__dataclass_fields__"
        ):
            return value.__repr__()
    return _written(value, function)


def _written(value, function):
    """Here `function` is `repr`, or gives the same."""
    if value is None:
        return "None"
    if is_pythons(value) and is_plain_int(value):
        return _digits(value)
    if is_pythons(value) and is_float(value) and (0 < abs(value) < 1e15 or bits_of(value) == 0):
        if value == int(value):
            return _digits(int(value)) + ".0"
    if is_flat_tuple(value) and type(value) is tuple and len(value) > 1:
        return joined("(", ", ".join([repr(item) for item in value]), ")")
    return python_text(function, value)


@stands_for(repr)
def _repr(value):
    return per_kind(_written, value, repr)


@stands_for(ord)
def _ord(word):
    if len(word) != 1:
        raise TypeError("ord() expected a character")
    return code_at(as_word(word), 0)


@stands_for(chr)
def _chr(code):
    if not 0 <= whole(code) <= 0x10FFFF:
        raise ValueError("chr() arg not in range(0x110000)")
    return letter(whole(code))


def _has_at(word, piece, start):
    if start < 0 or start + len(piece) > len(word):
        return False
    return all(code_at(word, start + at) == code_at(piece, at) for at in range(len(piece)))


@shared
def _order(first, second):
    for at in range(min(len(first), len(second))):
        if code_at(first, at) != code_at(second, at):
            return code_at(first, at) - code_at(second, at)
    return len(first) - len(second)


@shared
def _find(word, piece):
    for start in range(len(word) - len(piece) + 1):
        if _has_at(word, piece, start):
            return start
    return -1


def _is_within(word, low, high):
    return len(word) > 0 and all(
        ord(low) <= code_at(word, at) <= ord(high) for at in range(len(word))
    )


def _recased(word, first, to, method):
    made = new_word(len(word))
    for at in range(len(word)):
        code = code_at(word, at)
        if code >= _ASCII:
            return python_text(method, word)
        set_code(made, at, code + (ord(to) - ord(first)) * (0 <= code - ord(first) < 26))
    return _sealed(made)


@methods_of(str)
class Word:
    def __len__(self):
        return word_length(self)

    def __iter__(self):
        for at in range(len(self)):
            yield letter(code_at(self, at))

    def __getitem__(self, index):
        if not isinstance(index, slice):
            return letter(code_at(self, checked_position(index, len(self))))
        start, count, step = index._within(len(self))
        word = new_word(count)
        for at in range(count):
            set_code(word, at, code_at(self, start + at * step))
        return _sealed(word)

    def __eq__(self, other):
        if not isinstance(other, str):
            return NotImplemented
        if code_at(self, -1) != code_at(other, -1):
            return False
        return address(self) == address(other) or _order(self, other) == 0

    def __lt__(self, other):
        return _order(self, other) < 0 if isinstance(other, str) else NotImplemented

    def __le__(self, other):
        return _order(self, other) <= 0 if isinstance(other, str) else NotImplemented

    def __add__(self, other):
        return joined(self, other) if isinstance(other, str) else NotImplemented

    def __mul__(self, times):
        if not is_number(times) or isinstance(times, float):
            return NotImplemented
        return "".join([self] * times)

    __rmul__ = __mul__

    def __mod__(self, values):
        return python_text(str.__mod__, self, values)

    def __contains__(self, piece):
        return self.find(piece) >= 0

    def __int__(self):
        if len(self) > 18 or not _is_within(self, "0", "9"):
            return in_python(int, self)
        number = 0
        for at in range(len(self)):
            number = 10 * number + code_at(self, at) - ord("0")
        return number

    def __float__(self):
        return in_python(float, self)

    def find(self, piece):
        if not isinstance(piece, str):
            raise TypeError("a word can only hold words")
        return _find(self, as_word(piece))

    def index(self, piece):
        if (at := self.find(piece)) < 0:
            raise ValueError("substring not found")
        return at

    def startswith(self, start):
        return any(_has_at(self, own, 0) for own in ((start,) if isinstance(start, str) else start))

    def endswith(self, end):
        return any(
            _has_at(self, own, len(self) - len(own))
            for own in ((end,) if isinstance(end, str) else end)
        )

    def isdigit(self):
        if any(code_at(self, at) >= _ASCII for at in range(len(self))):
            return in_python(str.isdigit, self)
        return _is_within(self, "0", "9")

    def lower(self):
        return _recased(self, "A", "a", str.lower)

    def upper(self):
        return _recased(self, "a", "A", str.upper)

    def join(self, iterable):
        pieces = [as_word(piece) for piece in iterable]
        if not all(isinstance(piece, str) for piece in pieces):
            raise TypeError("join takes only words")
        word, at = (
            new_word(sum(len(piece) for piece in pieces) + len(self) * max(len(pieces) - 1, 0)),
            0,
        )
        for count, piece in enumerate(pieces):
            at = _write(word, _write(word, at, self) if count else at, piece)
        return _sealed(word)

    def split(self, sep=None):
        if sep is None:
            return in_python(str.split, self)
        if not sep:
            raise ValueError("empty separator")
        pieces, rest = [], self
        while (at := rest.find(sep)) >= 0:
            pieces.append(rest[:at])
            rest = rest[at + len(sep) :]
        pieces.append(rest)
        return pieces
