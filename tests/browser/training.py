"""A cell that keeps printing until the test has done with it."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.browser.panel import Panel, only_cell
from tests.view.plotting import normals

TRAINING = """
    recorder, stop = recorder_of({}), pathlib.Path("stop")
    with live(recorder.recording):
        step = 0
        while not stop.exists():
            w = normals(1, 400, seed=step)[0]
            recorder.print(f"step {step}\\n", [Leaf("loss", np.float64(1 / (1 + step))), Leaf("w", w)])
            step += 1
            time.sleep(0.03)
        recorder.finish()
    stop.unlink()
"""


@contextmanager
def running(book, source):
    """A cell that runs for as long as the test needs it to."""
    book.errors.clear()  # Notebook 7 has one of its own as it starts.
    index = only_cell(book, source)
    book.start(index)
    try:
        yield Panel(book, index)
    finally:
        (book.path.parent / "stop").touch()
        book.wait()
    assert book.errors == []


def wait_for_step(panel, step):
    beyond = "([slider, step]) => +slider.max >= step"
    panel.page.wait_for_function(beyond, arg=[panel.scrubber.element_handle(), step], polling=100)


def counts_at(step, bins=30):
    return pytest.approx(np.histogram(normals(1, 400, seed=step)[0].astype(float), bins)[0], abs=0.45)
