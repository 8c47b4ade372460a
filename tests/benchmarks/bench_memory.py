"""How far a flood of prints raises the peak memory of a process, under the default budget."""

from tests.benchmarks.harness import Result, figure_from

RETAINED = """
import resource, sys, tensorflow as tf, tfnb
count, size = map(int, sys.argv[1:])
x = tf.random.normal([size])
def step(i):
    tf.print("x", x + tf.cast(i, x.dtype))
    return [i + 1]
prints = tf.function(lambda n: tf.while_loop(lambda i: i < n, step, [0], parallel_iterations=1))
with tfnb.capture():
    prints(tf.constant(1))
with tfnb.capture() as run:
    before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
    prints(tf.constant(count))
assert run["x"].count == count
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)
"""


def measure():
    for work, count, size in [("1,000 prints of 40 MB", 1000, 10**7), ("10⁶ prints of 20 floats", 10**6, 20)]:
        allowed = 1.25 * 256 + 4 * size / 1e6
        yield Result(work, figure_from(RETAINED, count, size) / 1e6, " MB", at_most=allowed)
