"""Prints, summaries and ops that never ran, in `tf.compat.v1` sessions."""

import os
import re
import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnb
from tests.cases import run_case

v1 = tf.compat.v1
DATA = np.arange(200, dtype="float32").reshape(20, 10) + 1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


@pytest.fixture(params=["functional control flow", "switch and merge"])
def control_flow(request):
    if request.param == "switch and merge":
        v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@contextmanager
def after(*ops):
    with tf.control_dependencies(ops):
        yield


def values(series):
    return [record.value.tolist() for record in series]


def notices(run):
    return [(notice.code, notice.source and notice.source.text) for notice in run.notices]


def test_a_fed_tensor_arrives_whole_with_its_line_from_a_finalised_graph_built_earlier(session, capfd):
    x = v1.placeholder(tf.float32, [None, 10])
    with after(tf.print("x", x, {"twice": x * 2})):
        total = tf.reduce_sum(x)
    session.graph.finalize()
    before = session.graph.as_graph_def()
    session.run(total, {x: DATA})
    plain = capfd.readouterr().err
    with tfnb.capture() as run:
        assert session.run(total, {x: DATA}) == DATA.sum()
        total.eval({x: -DATA})
    np.testing.assert_array_equal([record.value for record in run["x"]], [DATA, -DATA])
    np.testing.assert_array_equal(run["twice"][0].value, DATA * 2)
    assert run["x"].source.text.startswith("with after(tf.print(")
    assert plain.endswith(run.text[: run.text.index("x [[-1")])
    assert (capfd.readouterr().err, run.notices, session.graph.as_graph_def()) == ("", [], before)


def test_callables_made_before_and_during_the_capture_are_seen(session):
    x = v1.placeholder_with_default(2.0, ())
    show = tf.print("x", x)
    early = session.make_callable(show)
    with tfnb.capture() as run:
        early()
        session.make_callable(show, [x])(3.0)
        session.make_callable([show], accept_options=True)(options=v1.RunOptions(timeout_in_ms=60_000))
    assert values(run["x"]) == [2, 3, 2]


def test_a_tf_keras_function_in_a_graph_is_seen(session):
    with tfnb.capture() as run:
        x = tf_keras.backend.placeholder((2,))
        function = tf_keras.backend.function([x], [v1.Print(x, [x], "fed")])
        assert function([np.array([1, 2], "float32")])[0].tolist() == [1, 2]
    assert (values(run["fed"]), run.notices) == ([[1, 2]], [])


def test_loops_and_branches_print_in_order_and_only_when_taken(session, control_flow, capfd):
    x = v1.placeholder(tf.float32, [2])

    def odd(a):
        with after(tf.print("odd", a)):
            return a + 0

    def body(i, a):
        with after(tf.print("i", i, "x", x)):
            a = v1.Print(a * 2, [x], "legacy ")
        return i + 1, tf.cond(tf.equal(i % 2, 1), lambda: odd(a), lambda: a)

    result = tf.while_loop(lambda i, _: i < 4, body, [0, x], parallel_iterations=1)[1]
    with after(result):
        done = tf.print("done", x)
    session.run(done, {x: [1, 2]})
    plain = capfd.readouterr().err
    with tfnb.capture() as run:
        session.run(done, {x: [1, 2]})
    assert (values(run["i"]), values(run["odd"])) == ([0, 1, 2, 3], [[4, 8], [16, 32]])
    assert values(run["x"]) == values(run["legacy"]) == [[1, 2]] * 4
    assert run["odd"].source.text == 'with after(tf.print("odd", a)):'
    lines = run.text.splitlines()
    assert sorted(lines) == sorted(plain.splitlines()[-len(lines) :])
    assert [line[0] for line in lines if line[0] != "o"] == list("ilililild")
    assert (capfd.readouterr().err, run.notices) == ("", [])


def test_a_print_waits_in_the_log_for_the_print_that_it_depends_on(session):
    x = v1.placeholder(tf.float32, [None, None])
    slow = v1.Print(x, [tf.linalg.trace(x @ x)], "first")
    with tfnb.capture() as run:
        session.run(v1.Print(slow, [x], "second"), {x: np.eye(300)})
    assert list(run) == ["first", "second"]


def test_constants_that_the_session_folds_away_are_still_whole(session):
    with tfnb.capture() as run:
        variable = v1.Variable(DATA)
        session.run(variable.initializer)
        session.run(tf.print("folded", tf.constant(DATA) * 2, "shape", tf.shape(variable)))
        session.run(tf.print("no tensor"))
    assert (values(run["folded"]), values(run["shape"])) == ([(DATA * 2).tolist()], [[20, 10]])
    assert (list(run), run.text.endswith("no tensor\n"), run.notices) == (["folded", "shape"], True, [])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float16", "complex64", "string"])
def test_every_dtype_survives(session, dtype):
    fed = (
        np.array([b"a\0", b"\xff"], object)
        if dtype == "string"
        else np.array([1, 0], tf.as_dtype(dtype).as_numpy_dtype)
    )
    x = v1.placeholder(dtype)
    with tfnb.capture() as run:
        session.run(tf.print("x", x, "empty", x[:0]), {x: fed})
    assert (run["x"][0].dtype, values(run["x"]), run["empty"][0].shape) == (dtype, [fed.tolist()], (0,))


def test_a_function_prints_at_its_own_line_if_the_session_inlines_it(session):
    @tf.function
    def inner(x):
        tf.print("inner", x)
        return x + 1

    x = v1.placeholder(tf.int32, ())
    last, midway = inner(x * 2 + 1), inner(x) * 2
    with tfnb.capture() as run:
        session.run(last, {x: 1})
    assert (values(run["inner"]), run["inner"].source.text, run.notices) == ([3], 'tf.print("inner", x)', [])
    with tfnb.capture() as run:
        session.run(midway, {x: 1})
    assert notices(run) == [("text-only", 'tf.print("inner", x)')]


def test_first_n_counts_the_runs_of_earlier_cells(session):
    x = v1.placeholder(tf.int32, ())
    y = v1.Print(x, [x], "x", first_n=3)
    session.run(y, {x: 0})
    with tfnb.capture() as run:
        for fed in range(1, 6):
            session.run(y, {x: fed})
    assert values(run["x"]) == [1, 2]


def test_print_identity_gives_a_series_and_still_writes_its_file(session, tmp_path, capfd):
    x = v1.placeholder(tf.float32)
    y = tfnb.print_identity(tfnb.print_identity(x, "shown"), "filed", str(tmp_path / "out"), hash=True)
    with tfnb.capture() as run:
        session.run(y, {x: [1, 2]})
    assert values(run["shown"]) == values(run["filed"]) == [[1, 2]]
    assert (tmp_path / "out.tensorout").read_text() == f"Tensor(filed): {run['filed'][0].hash}\n"
    assert (run.text.count("Tensor(shown)"), capfd.readouterr().out) == (1, "")


def test_what_was_printed_before_a_failure_is_kept_and_the_error_is_the_same(session):
    x = v1.placeholder(tf.int32)
    with after(tf.print("x", x)):
        picked = tf.gather([1], tf.identity(x))
    with pytest.raises(tf.errors.InvalidArgumentError) as plain:
        session.run(picked, {x: [7]})
    with tfnb.capture() as run, pytest.raises(tf.errors.InvalidArgumentError) as captured:
        session.run(picked, {x: [7]})
    assert (values(run["x"]), str(captured.value)) == ([[7]], str(plain.value))


def test_tee_and_other_output_reach_the_descriptor(session, capfd):
    noisy = v1.py_func(lambda: np.int32(os.write(2, b"not a print\n")), [], tf.int32)
    show = tf.print("n", noisy)
    for tee, expected in ((False, "not a print\n"), (True, "not a print\nn 12\n")):
        capfd.readouterr()
        with tfnb.capture(tee=tee) as run:
            session.run(show)
        assert (capfd.readouterr().err, run.text) == (expected, "n 12\n")


def test_threads_that_share_a_session_keep_their_own_values(session, capfd):
    x = v1.placeholder(tf.int32, ())
    show = tf.print("x", x, "minus", -x)
    threads = [
        threading.Thread(target=lambda start=start: [session.run(show, {x: start + i}) for i in range(10)])
        for start in (0, 100, 200)
    ]
    with tfnb.capture() as run:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(values(run["x"])) == [start + i for start in (0, 100, 200) for i in range(10)]
    assert values(run["minus"]) == [-value for value in values(run["x"])]
    assert "minus" not in capfd.readouterr().err


def test_what_another_thread_writes_to_the_descriptor_meanwhile_is_all_passed_on(capfd):
    lines, done = [], threading.Event()

    def write():
        while not done.is_set():
            lines.append(f"LINE {len(lines)}")
            os.write(2, f"{lines[-1]};".encode())

    def run_beside_the_writer():
        (writer := threading.Thread(target=write)).start()
        try:
            for _ in range(100):
                session.run(show)
        finally:
            done.set()
            writer.join()
        return np.int32(0)

    config = v1.ConfigProto(use_per_session_threads=True, inter_op_parallelism_threads=4)
    with tf.Graph().as_default(), v1.Session(config=config) as session, tfnb.capture():
        show = [tf.print("n", tf.constant(n)) for n in range(20)]
        session.run(tf.print("n", v1.py_func(run_beside_the_writer, [], tf.int32)))  # It holds all back.
    assert Counter(re.findall("LINE [0-9]+", capfd.readouterr().err)) == Counter(lines)


def test_training_and_seeded_random_numbers_are_the_same_bit_for_bit():
    def train(capture):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(1)
            w = v1.Variable(tf.random.normal((10, 3)), use_resource=False)
            loss = tf.reduce_mean(tf.nn.dropout(DATA @ w, 0.5) ** 2)
            with after(tf.print("loss", loss)):
                step = v1.train.AdamOptimizer(0.1).minimize(loss)
            session.run(v1.global_variables_initializer())
            losses = [session.run([loss, step])[0]]
            with capture:
                losses += [session.run([loss, step])[0] for _ in range(3)]
            losses.append(session.run([loss, step])[0])
            return losses, session.run(w).tobytes()

    plain = train(after())
    assert train(tfnb.capture()) == plain
    assert values(tfnb.last_run()["loss"]) == plain[0][1:4]


def test_v1_summaries_appear_under_their_tags(session):
    x = v1.placeholder(tf.float32, [20, 10])
    v1.summary.scalar("average", tf.reduce_mean(x))
    v1.summary.histogram("spread", x)
    v1.summary.image("picture", x[None, :, :, None])
    merged = v1.summary.merge_all()
    with tfnb.capture() as run:
        written = session.run(merged, {x: DATA})
    kinds = {name: (series.kind, series[0].stats.size) for name, series in run.items()}
    assert kinds == {"average": ("scalar", 1), "spread": ("histogram", 200), "picture": ("image", 200)}
    assert written == session.run(merged, {x: DATA})


def test_a_print_in_a_dataset_is_said_to_be_out_of_reach(session):
    def load(x):
        tf.print("load", x)
        return x

    with tfnb.capture() as run:
        session.run(v1.data.make_one_shot_iterator(tf.data.Dataset.range(1).map(load)).get_next())
    assert notices(run) == [("text-only", 'tf.print("load", x)')]


def test_a_print_that_nothing_depends_on_is_pointed_out():
    run, _, error = run_case("graph_print_never_runs")
    assert (error, notices(run)) == (None, [("never-ran", 'tf.print("scores", scores)')])


def test_an_update_op_that_the_train_op_skips_is_pointed_out():
    run, _, error = run_case("update_ops_v1")
    (notice,) = run.notices
    assert (error, notice.code, notice.source.line, "UPDATE_OPS" in notice.message) == (
        None,
        "never-ran",
        7,
        True,
    )


def test_only_the_users_own_checks_that_no_run_needed_are_pointed_out(session, control_flow):
    x = v1.placeholder(tf.float32, [None])
    tf.debugging.assert_positive(x)
    tf.debugging.check_numerics(x, "dropped")
    v1.losses.absolute_difference(x, x, weights=v1.placeholder(tf.float32))
    with after(tf.debugging.assert_less(x, 9.0)):
        checked = tf.identity(x)
    cut_off = v1.Print(x, [x])
    with tfnb.capture() as run:
        session.run(checked, {x: [1]})
        session.run(cut_off * 2, {cut_off: [1]})
    assert notices(run) == [
        ("never-ran", "tf.debugging.assert_positive(x)"),
        ("never-ran", 'tf.debugging.check_numerics(x, "dropped")'),
        ("never-ran", "cut_off = v1.Print(x, [x])"),
    ]


def test_a_cell_that_only_builds_and_initialises_is_told_of_loose_ends_alone(session):
    tf.print("from an earlier cell")
    with tfnb.capture() as run:
        x = v1.Variable(1.0)
        tf.print("loose", x)
        tf.debugging.assert_positive(x)
        with after(tf.print("tied", x), tf.debugging.assert_negative(x)):
            tf.square(x)
        session.run(v1.global_variables_initializer())
    assert [text for _, text in notices(run)] == ['tf.print("loose", x)', "tf.debugging.assert_positive(x)"]


def test_a_tensor_that_is_fed_by_its_handle_is_printed(session):
    handle, x = session.run(v1.get_session_handle(tf.constant([1.0, 2.0]))), v1.placeholder(tf.float32)
    with after(tf.print("x", x)):
        total = tf.reduce_sum(x)
    with tfnb.capture() as run:
        assert session.run(total, {x: handle}) == 3
    assert values(run["x"]) == [[1, 2]]


def test_a_tensor_whose_name_is_too_long_for_a_file_stays_text(session):
    x = v1.placeholder(tf.float32, name="x" * 250)
    printing = tf.print("x", x)
    with tfnb.capture() as run:
        session.run(printing, {x: 1})
    assert notices(run) == [("text-only", 'printing = tf.print("x", x)')]
