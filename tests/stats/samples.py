"""Arrays that are hard to summarise, and independent answers for them."""

import copy
import hashlib
import math
from functools import wraps

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.util.tensor_util import make_ndarray

from tfnb.stats import sketch_of, stats_of

FLOATS = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]

# Either side of a vector, a round of vectors, a buffer, the route for small arrays and a thread's piece.
LENGTHS = [1, 2, 3, 15, 16, 17, 31, 33, 127, 255, 257, 511, 513, 1025, 2047, 2049, 4096, 4097, 65535, 65553]

LARGEST = float(np.finfo(np.float64).max)


def rng():
    return np.random.default_rng(2024)


def random_array(dtype, size):
    if dtype in FLOATS:
        return rng().normal(0.5, 3, size).astype(dtype)
    if dtype.kind == "b":
        return rng().random(size) < 0.3
    return rng().integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)


def with_nonfinite(array):
    spoilt = array.copy()
    places = rng().choice(array.size, max(array.size // 20, 3), replace=False)
    spoilt.flat[places] = np.resize([np.nan, np.inf, -np.inf, np.nan], places.size)
    return spoilt


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def swapped(array):
    return array if array.dtype.kind == "V" else array.astype(array.dtype.newbyteorder())


# Each takes an array of rank 3.
LAYOUTS = {
    "unaligned": unaligned,
    "read-only": read_only,
    "byte-swapped": swapped,
    "transposed": lambda array: array.transpose(2, 0, 1),
    "column-major": np.asfortranarray,
    "sliced": lambda array: array[1:, ::2, 3:-1],
    "reversed": lambda array: array[::-1, :, ::-1],
    "every third": lambda array: array.reshape(-1)[::3],
    "broadcast": lambda array: np.broadcast_to(array[:1, :, :1], array.shape),
    "all at once": lambda array: unaligned(swapped(array)).T[::-2],
}


@st.composite
def any_numbers(draw):
    """A few arbitrary values of any dtype, repeated until they reach the loops for long arrays."""
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float32, np.float64, np.float64, *INTEGERS]))
    values = draw(arrays.arrays(dtype, st.integers(0, 24), fill=st.nothing()))
    return np.tile(values, draw(st.sampled_from([1, 47])))


def finite(array):
    with np.errstate(invalid="ignore"):  # Signalling NaN.
        values = array.astype(np.float64).reshape(-1)
    return values[np.isfinite(values)]


def remembered(oracle):
    """Oracles are far slower than the kernels, and each path asks them the same questions."""
    answers = {}

    @wraps(oracle)
    def ask(array, *arguments):
        key = array.dtype, hashlib.sha1(array.tobytes()).digest(), arguments
        if key not in answers:
            answers[key] = oracle(array, *arguments)
        return copy.copy(answers[key])

    return ask


@remembered
def tensorboard(array, buckets=30):
    """TensorBoard's histogram of the finite values."""
    return make_ndarray(histogram_pb("tag", finite(array), buckets).value[0].tensor)


def within_tensorboards_reach(array, buckets=30):
    values = finite(array)
    spread = float(values.max()) - float(values.min()) if values.size else 0
    return spread == 0 or 0 < spread / buckets < math.inf


@remembered
def exact_mean_and_std(array):
    """In integer arithmetic, rounded at the end."""
    values, counts = np.unique(array if array.dtype.kind in "iu" else finite(array), return_counts=True)
    ratios = [value.as_integer_ratio() for value in values.tolist()]
    unit = max(denominator for _, denominator in ratios)  # A power of two, like all of them.
    pairs = [
        (top * (unit // bottom), count) for (top, bottom), count in zip(ratios, counts.tolist(), strict=True)
    ]
    total, plain = int(counts.sum()), sum(value * count for value, count in pairs)
    spread = total * sum(value**2 * count for value, count in pairs) - plain**2
    return plain / (total * unit), math.isqrt(spread << 200) / (total * unit << 100)


def sketched(array):
    return sketch_of(array, stats_of(array))
