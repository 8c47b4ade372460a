"""The rule that docs/architecture.md shows works in every runtime, with no other change."""

import re
from pathlib import Path

from tests.capture.support import run_script

PROGRAMS = """
import tensorflow as tf, tfnb

def factor(x):
    return tf.linalg.cholesky(x * 4)

def in_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32)
        session.run(factor(x), {x: [[1.0]]})

one = tf.ones((1, 1))
programs = {
    "eager": lambda: factor(one),
    "function": lambda: tf.function(factor)(one),
    "compiled": lambda: tf.function(factor, jit_compile=True)(one),
    "dataset": lambda: list(tf.data.Dataset.from_tensors(one).map(factor)),
    "session": in_a_session,
}
for name, program in programs.items():
    with tfnb.capture() as run:
        program()
    found[name] = [[s.name, s.source.text, *(r.value.tolist() for r in s)] for s in run.values()]
"""


def test_the_rule_in_the_manual_fires_in_every_runtime(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    [rule] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    found, _, _ = run_script(tmp_path, rule + PROGRAMS)
    expected = [["factor", "return tf.linalg.cholesky(x * 4)", [[2]]]]
    assert found == dict.fromkeys(["eager", "function", "compiled", "dataset", "session"], expected)
