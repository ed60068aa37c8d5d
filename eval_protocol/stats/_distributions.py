"""The few tail areas and quantiles that we need, so that SciPy is not a dependency."""

import math
from functools import lru_cache

Z_95 = 1.959963984540054


def normal_cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def t_cdf(t: float, df: int) -> float:
    square = t * t
    tail = _incomplete_beta(df / 2, 0.5, df / (df + square), square / (df + square)) / 2
    return tail if t < 0 else 1 - tail


@lru_cache(maxsize=1024)
def t_quantile(probability: float, df: int) -> float:
    """For a probability from 0.5 to 0.99."""
    low, high = 0.0, 32.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if t_cdf(middle, df) < probability else (low, middle)
    return high


def coin_cdf(heads: int, tosses: int) -> float:
    """The chance of at most `heads` in that many tosses of a fair coin."""
    return 1.0 if heads >= tosses else _incomplete_beta(tosses - heads, heads + 1, 0.5, 0.5)


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """The regularised incomplete beta function. `rest` is 1 - x, passed in to keep its digits."""
    if x <= 0 or rest <= 0:
        return float(x > 0)
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(rest))
    if x < (a + 1) / (a + b + 2):
        return front * _continued_fraction(a, b, x) / a
    return 1 - front * _continued_fraction(b, a, rest) / b


def _continued_fraction(a: float, b: float, x: float) -> float:
    """Lentz's method, which takes about sqrt(a + b) steps."""
    tiny = 1e-300
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1) or tiny)
    value = d
    for m in range(1, 100_000):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            c, d = 1 + term / c or tiny, 1 / (1 + term * d or tiny)
            value *= c * d
        if abs(c * d - 1) < 1e-14:
            break
    return value
