"""What guarding the steps of `fit` costs, and how long the replay of a bad step takes."""

from contextlib import nullcontext
from functools import partial
from itertools import product

import numpy as np

import tfnb
from tests.benchmarks.fitting import Fit, checking_numerics, convolutional, mean_of, mlp, transformer
from tests.benchmarks.harness import Result, against
from tests.benchmarks.turns import in_turns

STEPS = 300
MODELS = {"MLP": partial(mlp, 1024, 768, 768), "convolutions": convolutional, "transformer": transformer}

guarded = partial(tfnb.capture, watch=True, every=10 * STEPS)  # Only the first step is recorded and sampled.


def fit_of(name, jit_compile=False):
    return Fit(MODELS[name](), STEPS, jit_compile)


def measure():
    for name, jit_compile in product(MODELS, (False, True)):
        make_fit = partial(fit_of, name, jit_compile)
        plain, ours = in_turns([(make_fit, nullcontext), (make_fit, guarded)], 3 * STEPS)
        detail = against(ours / STEPS, plain / STEPS)
        if not jit_compile:
            [theirs] = mean_of(1, partial(fit_of(name).seconds, checking_numerics))
            detail += f"; enable_check_numerics {theirs / plain:.2f}×"
        yield Result(
            f"Guarding a step: {name}{' under XLA' * jit_compile}", ours / plain, at_most=1.15, detail=detail
        )

    for jit_compile in (False, True):
        fit = Fit(transformer(), 1, jit_compile)
        [good] = mean_of(1, partial(fit.seconds, guarded))
        fit.x[3, 5, 7] = np.nan
        work = f"The replay of a step of the transformer{' under XLA' * jit_compile}"
        yield Result(work, fit.seconds(guarded) - good, " s", at_most=2)
