"""What `--watch` adds to a whole cell, to a step that it does not sample, and to peak memory."""

from tests.benchmarks.cells import CELLS, SHORT
from tests.benchmarks.harness import Result, figure_from
from tests.benchmarks.turns import in_turns

PEERS = {"tensorboard": "TensorBoard's histograms on the same steps", "check": "enable_check_numerics"}

PEAK_MEMORY = """
import re, sys
from pathlib import Path
import keras
from tests.benchmarks.cells import WAYS, mlp, table
way, route = sys.argv[1:]
model, (x, y) = mlp(*[5000] * 5), table(32 * 40, 5000)
for layer in model.layers[:-1]:
    layer.trainable = route != "frozen"
model.compile(keras.optimizers.Adam(1e-6), "sparse_categorical_crossentropy", run_eagerly=route == "eager")
model.fit(x[:64], y[:64], verbose=0)
Path("/proc/self/clear_refs").write_text("5")  # Building the model took more than training it does.
with WAYS[way]():
    model.fit(x, y, verbose=0)
print(int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3)
"""


def seconds_of(cell, *ways):
    return in_turns(*(["-m", "tests.benchmarks.cells", cell, way] for way in ways))


def whole_cells():
    for cell in CELLS:
        plain, ours = seconds_of(cell, "plain", "watch")
        detail = f"{ours:.1f} s against {plain:.1f} s"
        if cell == SHORT:
            yield Result(cell, ours - plain, " s", at_most=1, detail=detail)
        else:
            yield Result(cell, ours / plain, at_most=1.25 if cell == "MobileNetV2" else 1.15, detail=detail)


def beside_others():
    others = {"plain": "without tfnb again", "bare": "not watched", **PEERS}
    plain, *times = seconds_of(cell := "MLP 256-768-768", "plain", *others)
    for name, seconds in zip(others.values(), times, strict=True):
        yield Result(f"{cell}, {name}", seconds / plain)


def between_samples():
    for cell in ("MLP 64-64-32", "MLP 256-768-768", "Transformer of two blocks"):
        plain, ours = seconds_of(cell, "plain late", "unsampled late")
        yield Result(f"{cell}, a step that is not sampled", ours / plain, at_most=1.03)


def in_memory():
    for route in ("traced", "eager", "frozen"):
        plain, ours = (figure_from(PEAK_MEMORY, way, route) for way in ("plain", "watch"))
        work, limit = f"More peak memory for 10⁸ weights, {route}", 256 + 1600 * (route != "frozen")
        yield Result(work, ours - plain, " MB", at_most=limit, detail=f"over {plain:,.0f} MB")


def measure():
    for part in (whole_cells, beside_others, between_samples, in_memory):
        yield from part()
