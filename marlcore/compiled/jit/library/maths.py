"""`math`, the longer operators, and NumPy's ufuncs for single numbers."""

import math
import operator

import numpy as np

from marlcore.compiled.jit.translator import arithmetic
from marlcore.compiled.jit.translator.arithmetic import (
    bits_of,
    is_float,
    is_numpy,
    libm,
    like,
    picked,
    whole,
)
from marlcore.compiled.jit.translator.arrays import array_dtype
from marlcore.compiled.jit.translator.elementwise import kernel_of, mapped
from marlcore.compiled.jit.translator.emitter import methods_of, stands_for
from marlcore.compiled.jit.translator.host import in_python
from marlcore.compiled.jit.translator.operators import is_number, unsupported
from marlcore.compiled.jit.translator.tuples import made_of

#: C's functions, with NumPy's names for them.
_OF_C = {
    "sin": "sin", "cos": "cos", "tan": "tan", "asin": "arcsin", "acos": "arccos", "atan": "arctan",
    "sinh": "sinh", "cosh": "cosh", "tanh": "tanh", "asinh": "arcsinh", "acosh": "arccosh",
    "atanh": "arctanh", "exp": "exp", "exp2": "exp2", "expm1": "expm1", "log": "log",
    "log2": "log2", "log10": "log10", "log1p": "log1p", "sqrt": "sqrt", "cbrt": "cbrt",
    "fabs": "fabs", "atan2": "arctan2", "hypot": "hypot", "copysign": "copysign", "fmod": "fmod",
    "pow": "float_power", "rint": "rint", "erf": "", "erfc": "", "lgamma": "",
}  # fmt: skip
_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "hypot")


def _checked(name, *numbers):
    """Where NumPy gives NaN or an infinity, `math` raises."""
    result = libm(name, *numbers)
    if not abs(result) < math.inf:
        if result != result and all(own == own for own in numbers):
            raise ValueError("math domain error")
        if all(abs(own) < math.inf for own in numbers):
            if name in _GROWING and numbers[0] != 0:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
    return result


def _register(name, numpy_name):
    if hasattr(math, name):
        stands_for(getattr(math, name))(
            lambda *numbers: (
                _checked(name, *numbers)
                if len(numbers) == 1 + (name in ("atan2", "copysign", "fmod", "pow"))
                else unsupported()
            )
        )
    if numpy_name:
        kernel_of(getattr(np, numpy_name))(lambda *numbers: libm(name, *numbers))


for _names in _OF_C.items():
    _register(*_names)


@stands_for(math.log)
def _log(x, base=None):
    return _checked("log", x) if base is None else _checked("log", x) / _checked("log", base)


@stands_for(math.hypot)
def _hypot(*sides):
    return (
        _checked("hypot", *sides)
        if len(sides) == 2
        else math.sqrt(sum(float(side) * side for side in sides))
    )


@stands_for(math.dist)
def _dist(p, q):
    if isinstance(p, tuple) and isinstance(q, tuple) and len(p) == len(q) == 2:
        return math.hypot(float(p[0]) - q[0], float(p[1]) - q[1])
    return math.sqrt(sum((float(x) - y) ** 2 for x, y in zip(p, q, strict=True)))


@stands_for(math.floor)
def _floor(x):
    return int(libm("floor", x) if is_float(x) else x)


@stands_for(math.ceil)
def _ceil(x):
    return int(libm("ceil", x) if is_float(x) else x)


@stands_for(math.trunc)
def _trunc(x):
    return int(x)


@stands_for(round)
def _round(number, ndigits=None):
    if not is_number(number):
        return number.__round__() if ndigits is None else number.__round__(ndigits)
    if ndigits is None:
        return int(libm("rint", number) if is_float(number) else number)
    if not is_float(number):
        return number if ndigits >= 0 else in_python(round, number, ndigits)
    if is_numpy(number):
        return like(_rounded(number, ndigits), number)
    scale = 10.0**ndigits
    scaled = number * scale
    if not 0 <= ndigits <= 22 or not abs(scaled) < 2.0**52:
        return float(in_python(round, float(number), ndigits))
    nearest, error = libm("rint", scaled), libm("fma", number, scale, -scaled)
    if abs(nearest - scaled) == 0.5 and error != 0:  # only the product has made it a tie
        nearest = libm("copysign", scaled + libm("copysign", 0.5, error), number)
    return nearest / scale


def _rounded(x, decimals):
    scale = 10.0 ** abs(decimals)
    return libm("rint", x * scale) / scale if decimals >= 0 else libm("rint", x / scale) * scale


@stands_for(np.round, np.around)
def numpy_round(a, decimals=0):
    values = np.asarray(a)
    return mapped(
        lambda x: _rounded(x, decimals) if is_float(x) or decimals < 0 else x, values.dtype, values
    )


@stands_for(divmod)
def _divmod(x, y):
    return x // y, x % y


@stands_for(pow)
def _pow(base, exp):
    return base**exp


def _remainder(x, y):
    rest = libm("fmod", x, y)
    if rest == 0:
        return libm("copysign", rest, y)
    return rest + y if (rest < 0) != (y < 0) else rest


def _quotient(x, y):
    if y == 0:
        return libm("floor", like(np.divide(x, y), x))
    rest = libm("fmod", x, y)
    near = (x - rest) / y - (rest != 0 and bool((rest < 0) != (y < 0)))
    if near == 0:
        return libm("copysign", near, x / y)
    below = libm("floor", near)
    return below + bool(near - below > 0.5)


def _whole_power(base, exponent):
    if exponent < 0 and not is_float(base):
        raise ValueError("an int to a negative power would be a float. Make it one, as in 2.0 ** k")
    result, left = like(1, base), abs(exponent)
    while left:
        result *= picked(left & 1, base, like(1, base))
        base, left = base * base, left >> 1
    if is_float(base) and exponent < 0:
        return like(1, base) / result
    return result


def _real_power(base, exponent, result):
    if not is_numpy(result := like(result, base)) and not abs(result) < math.inf:
        if base == 0:
            raise ZeroDivisionError("0.0 cannot be raised to a negative power")
        if result != result and base == base and exponent == exponent:
            raise ValueError("a negative number to a fractional power is a complex one")
    return result


arithmetic.LONG_FORMS.update({
    (operator.mod, True): _remainder, (operator.floordiv, True): _quotient,
    (pow, False): _whole_power, (pow, True): _real_power,
})  # fmt: skip


@stands_for(math.isnan)
@kernel_of(np.isnan)
def _isnan(x):
    return bool(x != x)


@stands_for(math.isinf)
@kernel_of(np.isinf)
def _isinf(x):
    return bool(abs(x) == math.inf)


@stands_for(math.isfinite)
@kernel_of(np.isfinite)
def _isfinite(x):
    return bool(abs(x) < math.inf)


@stands_for(math.degrees)
@kernel_of(np.degrees, np.rad2deg)
def _degrees(x):
    return x * like(180 / math.pi, x) if is_float(x) else x * (180 / math.pi)


@stands_for(math.radians)
@kernel_of(np.radians, np.deg2rad)
def _radians(x):
    return x * like(math.pi / 180, x) if is_float(x) else x * (math.pi / 180)


@stands_for(math.isclose)
def _isclose(a, b, *, rel_tol=1e-09, abs_tol=0.0):
    return bool(a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol) < math.inf)


@stands_for(np.isclose)
def numpy_isclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    def is_close(x, y):
        is_near = abs(float(x) - y) <= atol + rtol * abs(y) and abs(y) < math.inf
        return is_near or x == y or (equal_nan and x != x and y != y)

    return mapped(is_close, bool, a, b)


@stands_for(math.gcd)
@kernel_of(np.gcd)
def _gcd(x, y):
    x, y = abs(whole(x)), abs(whole(y))
    while y:
        x, y = y, x % y
    return x


@stands_for(math.isqrt)
def _isqrt(n):
    root = int(math.sqrt(whole(n)))
    return root - (root * root > n)


@stands_for(math.factorial)
def _factorial(n):
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


@stands_for(math.comb)
def _comb(n, k):
    if n < 0 or k < 0:
        raise ValueError("comb() takes no negative numbers")
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) // (taken + 1)
    return ways


@stands_for(math.frexp)
def frexp(x):
    if x == 0 or not math.isfinite(x):
        return float(x), 0
    is_tiny = bool(abs(x) < 2.0**-500)
    scaled = x * picked(is_tiny, 2.0**500, 1.0)
    exponent = (bits_of(scaled) >> 52 & 2047) - 1022
    return scaled * libm("exp2", -exponent), exponent - 500 * is_tiny


@kernel_of(np.maximum)
def _maximum(x, y):
    return picked((x >= y) | (x != x), x, y)


@kernel_of(np.minimum)
def _minimum(x, y):
    return picked((x <= y) | (x != x), x, y)


@kernel_of(np.fmax)
def _fmax(x, y):
    return picked((x >= y) | (y != y), x, y)


@kernel_of(np.fmin)
def _fmin(x, y):
    return picked((x <= y) | (y != y), x, y)


@kernel_of(np.logaddexp)
def _logaddexp(x, y):
    high, gap = like(_maximum(x, y), libm("fabs", x + y)), abs(x - y)
    return high + (like(math.log(2), high) if x == y else libm("log1p", libm("exp", -gap)))


@kernel_of(np.sign)
def _sign(x):
    return picked(x != x, x, like(int(x > 0) - int(x < 0), x))


@stands_for(np.nan_to_num)
def _nan_to_num(x, *, nan=0.0, posinf=None, neginf=None):
    values = np.asarray(x)
    if values.dtype.kind != "f":
        return values + 0
    most = np.finfo(values.dtype).max
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    finite = lambda own: (
        nan if own != own else own if abs(own) < math.inf else high if own > 0 else low
    )
    return mapped(finite, values.dtype, values)


kernel_of(np.floor)(lambda x: libm("floor", x) if is_float(x) else x)
kernel_of(np.ceil)(lambda x: libm("ceil", x) if is_float(x) else x)
kernel_of(np.trunc)(lambda x: libm("trunc", x) if is_float(x) else x)
kernel_of(np.square)(lambda x: x * x)
kernel_of(np.reciprocal)(lambda x: np.divide(1, x) if is_float(x) else picked(abs(x) == 1, x, 0))
kernel_of(np.heaviside)(lambda x, at_zero: x if x != x else at_zero if x == 0 else x > 0)
kernel_of(np.logical_not)(lambda x: not x)
kernel_of(np.logical_and)(lambda x, y: bool(x) & bool(y))
kernel_of(np.logical_or)(lambda x, y: bool(x) | bool(y))
kernel_of(np.logical_xor)(lambda x, y: bool(x) ^ bool(y))


@methods_of(int, float)
class Scalar:
    """Python's numbers get the methods of NumPy's too."""

    ndim, shape = property(lambda _: 0), property(lambda _: ())
    real = property(lambda self: self)

    @property
    def dtype(self):
        return array_dtype(self)

    def item(self):
        return (
            float(self) if is_float(self) else bool(self) if self.dtype == np.bool_ else int(self)
        )

    def astype(self, dtype):
        return np.asarray(self, dtype)

    def copy(self):
        return self

    def any(self):
        return np.bool_(self)

    def clip(self, min=None, max=None):
        return np.clip(self, min, max)

    def is_integer(self):
        return self == libm("floor", self) and math.isfinite(self)

    def bit_count(self):
        count, left = 0, abs(whole(self))
        while left:
            count, left = count + 1, left & left - 1
        return count

    def bit_length(self):
        count, left = 0, abs(whole(self))
        while left > 0:
            count, left = count + 1, left >> 1
        return count

    all, sum, tolist = any, copy, item


@stands_for(complex)
def _complex(real=0.0, imag=0.0):
    return (
        real
        if isinstance(real, complex) and imag == 0
        else made_of(complex, float(real), float(imag))
    )


def _is_complex(value):
    return is_number(value) or isinstance(value, complex)


@methods_of(complex)
class Complex:
    def conjugate(self):
        return complex(self.real, -self.imag)

    def __abs__(self):
        return math.hypot(self.real, self.imag)

    def __neg__(self):
        return complex(-self.real, -self.imag)

    def __bool__(self):
        return self != 0

    def __eq__(self, other):
        return (
            _is_complex(other)
            and self.real == complex(other).real
            and self.imag == complex(other).imag
        )

    def __add__(self, other):
        return complex(self.real + complex(other).real, self.imag + complex(other).imag)

    def __sub__(self, other):
        return self + -complex(other)

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        x, y = complex(other).real, complex(other).imag
        return complex(self.real * x - self.imag * y, self.real * y + self.imag * x)

    def __truediv__(self, other):
        top, size = (
            self * complex(other).conjugate(),
            complex(other).real ** 2 + complex(other).imag ** 2,
        )
        return (
            complex(self.real / other, self.imag / other)
            if is_number(other)
            else complex(top.real / size, top.imag / size)
        )

    __radd__, __rmul__ = __add__, __mul__
