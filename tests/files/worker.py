"""One worker of a cluster: run it with the log folder as its argument, and TF_CONFIG set.

Worker 1 prints a NaN at step 3, and then waits to be killed. Worker 0 prints on alone until its disk is full,
which a limit on the size of its files stands in for.
"""

import resource
import sys
import time
from pathlib import Path

import tensorflow as tf

import tfnb

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id


@tf.function
def train_step(step):
    def on_replica():
        total = tf.distribute.get_replica_context().all_reduce("sum", tf.constant(index + 1.0))
        loss = tf.where((index == 1) & (step == 3), float("nan"), total * step + index)
        tf.print("loss", loss)

    strategy.run(on_replica)


with tfnb.capture(logdir=sys.argv[1]) as run:
    for step in range(4):
        train_step(tf.constant(float(step)))
    if index == 1:
        print("ready", flush=True)
        time.sleep(600)
    sys.stdin.readline()
    (own_file,) = Path(sys.argv[1], "worker0").iterdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (own_file.stat().st_size + 20_000, resource.RLIM_INFINITY))
    for step in range(20):
        tf.print("late", tf.fill([1000], float(step)))
        time.sleep(0.05)
print(len(run["late"]), *(notice.message for notice in run.notices if notice.code != "no-native"), flush=True)
