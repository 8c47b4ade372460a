"""How soon the panel is on screen, how often it is updated, and what the output costs."""

import json
import time

from tests.benchmarks.harness import Result
from tests.browser.driver import chromium, notebook
from tests.browser.server import jupyter_server

SETUP = """%load_ext tfnb
import time, tensorflow as tf, tfnb
with tfnb.capture():
    tf.print(tf.random.normal([1000]))"""

TRAINING = """%%tfprint
first = time.time()
while time.time() < first + 6:
    tf.print("weights", tf.random.normal([1000]))
    time.sleep(0.001)"""

WATCH = """
window.seen = {messages: []};
panel.sessionContext.iopubMessage.connect((_, {header}) => {
  if (/comm_msg|update_display_data/.test(header.msg_type)) seen.messages.push(Date.parse(header.date));
});
new MutationObserver(() => {
  if (panel.node.querySelector('.tfnb-panel')) window.seen.panel ??= Date.now();
}).observe(panel.node, {childList: true, subtree: true});
"""


def measure():
    with jupyter_server() as server, chromium() as browser, notebook(browser, server, [SETUP]) as book:
        book.run(0)
        book.js(WATCH)
        cell = book.run(TRAINING)
        first, seen = float(book.execute("print(first)")), book.js("return window.seen;")
        yield Result("First print to a kernel's first panel", seen["panel"] / 1e3 - first, " s", at_most=1)
        during = [moment for moment in seen["messages"] if first <= moment / 1e3 <= first + 6]
        yield Result("Messages a second while training", len(during) / 6, "", at_most=5)
        yield Result("Saved output", len(json.dumps(book.outputs(cell))) / 1e3, " kB", at_most=500)
        plain, captured = (_fastest(book, book.add(source)) for source in ("pass", "%%tfprint\npass"))
        detail = f"{captured:.0f} ms against {plain:.0f} ms"
        yield Result("Added to a cell that prints nothing", captured - plain, " ms", detail=detail)


def _fastest(book, cell):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        book.run(cell)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3
