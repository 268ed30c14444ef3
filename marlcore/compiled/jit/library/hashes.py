"""The hashes of keys. `objects.hashing` computes the same ones in Python."""

import enum
import math

from marlcore.compiled.jit.library.maths import frexp
from marlcore.compiled.jit.objects.hashing import GONE, NONE_HASH
from marlcore.compiled.jit.translator.arithmetic import is_float, picked
from marlcore.compiled.jit.translator.containers import code_at
from marlcore.compiled.jit.translator.emitter import stands_for
from marlcore.compiled.jit.translator.instances import as_word, own_hash, position_of, signed_bits
from marlcore.compiled.jit.translator.operators import is_number, per_kind, refuse

_MODULUS = 2**61 - 1
# The constants of xxHash, which Python's tuples use, as signed numbers.
_PRIME_1, _PRIME_2, _PRIME_5 = -7046029288634856825, -4417276706812531889, 2870177450012600261


def tag_of(key):
    """What a table holds for a key. It is neither 0 nor `GONE`."""
    tag = ~hash_of(key)
    return tag + (tag == GONE)


@stands_for(hash)
def hash_of(value):
    return per_kind(_hash_of, value)


def _hash_of(value):
    method = own_hash(value)
    if method is not None:
        return _valid(int(method(value)))
    if is_number(value):
        return _of_float(float(value)) if is_float(value) else _of_int(int(value))
    if isinstance(value, str):
        return code_at(as_word(value), -1)
    if isinstance(value, enum.Enum):
        return position_of(value)
    if isinstance(value, tuple):
        return _of_tuple(value)
    if isinstance(value, frozenset):
        return _of_set(value)
    if type(value).__hash__ is None:
        refuse("A {} cannot be a key, or an item of a set. Use a tuple, or a frozen class.", value)
    return NONE_HASH if value is None else 0


def _valid(code):
    return code - (code == -1)


def _of_int(number):
    if -_MODULUS < number < _MODULUS:
        return _valid(signed_bits(number))
    return _valid(
        signed_bits(number % _MODULUS) if number > 0 else -signed_bits(-number % _MODULUS)
    )


def _of_float(number):
    if not math.isfinite(number):
        return 0 if number != number else picked(number > 0, 314159, -314159)
    if abs(number) < 2.0**60 and number == int(number):
        return _of_int(int(number))
    fraction, exponent = frexp(abs(number))
    digits, turn = int(fraction * 2.0**53), (exponent - 53) % 61
    code = (digits << turn & _MODULUS) | digits >> (61 - turn)
    return _valid(code if number > 0 else -code)


def _shifted(code, count):
    """`>>` for the bits of an unsigned number."""
    return code >> count & (1 << 64 - count) - 1


def _of_tuple(items):
    code = _PRIME_5
    for item in items:
        code += hash_of(item) * _PRIME_2
        code = (code << 31 | _shifted(code, 33)) * _PRIME_1
    code += len(items) ^ _PRIME_5 ^ 3527539
    return picked(code == -1, 1546275796, code)


def _of_set(items):
    code = 0
    for item in items:
        own = hash_of(item)
        code ^= (own ^ 89869747 ^ own << 16) * 3644798167
    code ^= (len(items) + 1) * 1927868237
    code = (code ^ _shifted(code, 11) ^ _shifted(code, 25)) * 69069 + 907133923
    return picked(code == -1, 590923713, code)
