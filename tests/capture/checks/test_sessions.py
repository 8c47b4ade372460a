"""Checks in sessions whose operands cannot simply be fetched again."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.checks.ways import faults

v1 = tf.compat.v1
Invalid = tf.errors.InvalidArgumentError
BATCHES = np.float32([[1, 2], [3, -4], [5, 6]])


@pytest.fixture(params=["If", "Switch"])
def session(request):
    if request.param == "Switch":
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def next_batch():
    return v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensor_slices(BATCHES)).get_next()


def test_an_iterators_batch_is_explained_without_taking_another(session):
    batch = next_batch()
    with tf.control_dependencies([tf.debugging.assert_positive(batch)]):
        total = tf.reduce_sum(batch)
    session.graph.finalize()
    with tfnb.capture() as run:
        assert session.run(total) == 3
        with pytest.raises(Invalid):
            session.run(total)
        assert session.run(total) == 11
    [failure] = run.failures
    assert failure.explanation.headline == "batch[1] = -4; 1 of 2 elements is not positive"
    assert failure.explanation.callers[-1].text == "session.run(total)"


def test_a_variable_that_the_run_changes_is_shown_as_it_was_checked(session):
    level = v1.Variable([3.0, 1.0])
    check = tf.debugging.assert_positive(level.assign_sub([1.0, 1.0]))
    session.run(level.initializer)
    with pytest.raises(Invalid), tfnb.capture() as run:
        session.run(check)
    assert [failure.values for failure in run.failures] == [[0]]
    assert session.run(level).tolist() == [2, 0]


def test_keep_going_trains_on_and_prints_once_a_step(session):
    batch, total = next_batch(), v1.Variable(0.0)
    with tf.control_dependencies([tf.debugging.assert_positive(batch), tf.print("batch", batch)]):
        roots = tf.debugging.check_numerics(tf.sqrt(batch), "root")
        step = total.assign_add(tf.reduce_sum(batch))
    session.run(total.initializer)
    with tfnb.capture(keep_going=True) as run:
        results = [session.run([roots, step]) for _ in BATCHES]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose([result[0] for result in results], np.sqrt(BATCHES), rtol=1e-6)
    assert results[-1][1] == BATCHES.sum()
    assert [(card.check, card.indices, card.raised) for card in run.failures] == [
        ("assert_positive", [(1,)], False),
        ("check_numerics", [(1,)], False),
    ]
    assert (run["batch"].count, faults(run)) == (3, [])


def test_keep_going_passes_the_group_that_checks_every_op(session):
    x = v1.placeholder(tf.float32, [2])
    y = tf.math.log(x)
    checks = v1.add_check_numerics_ops()
    with tfnb.capture(keep_going=True) as run:
        assert session.run([y, checks], {x: [1, 0]})[0].tolist() == [0, -np.inf]
    assert [(card.message, card.values) for card in run.failures] == [("Log:0", [-np.inf])]


def test_a_check_in_a_loop_is_explained_at_the_turn_that_failed(session):
    def body(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, message="turn")]):
            return [x - 1]

    start = v1.placeholder(tf.float32, [2])
    end = tf.while_loop(lambda x: x[0] > 0, body, [start])
    with pytest.raises(Invalid), tfnb.capture() as run:
        session.run(end, {start: [9, 2]})
    [failure] = run.failures
    assert (failure.check, failure.message, faults(run)) == ("assert_positive", "turn", [])
    assert (failure.indices, failure.values) == ([(1,)], [0])
    assert "assert_positive(x" in failure.source.text


def test_an_operand_that_grappler_has_fused_away_is_still_found(session):
    inputs = tf.nn.bias_add(tf.random.uniform((4, 3)) @ tf.ones((3, 2)), [1.0, -9.0])
    hidden = tf.identity(tf.nn.relu(inputs))
    with pytest.raises(Invalid), tfnb.capture() as run:
        session.run(tf.debugging.assert_positive(hidden))
    assert [(card.count, card.size, card.indices[0]) for card in run.failures] == [(4, 8, (0, 1))]


def test_a_check_in_a_function_that_the_graph_calls_is_explained(session):
    @tf.function
    def scaled(x):
        tf.debugging.assert_non_positive(x - 4.0)
        return tf.debugging.check_numerics(tf.sqrt(x), "root")

    result = scaled(next_batch())
    with tfnb.capture() as run:
        session.run(result)
        for _ in range(2):
            with pytest.raises(Invalid):
                session.run(result)
    assert [card.explanation.headline for card in run.failures] == [
        "tf.sqrt(x)[1] = NaN; 1 of 2 elements is NaN",
        "x[0] = 5 is above the upper bound, 4; 2 of 2 elements fail",
    ]


def test_a_callable_gives_a_card_too(session):
    check = tf.debugging.assert_positive(next_batch(), message="batch")
    call = session.make_callable(tf.group(check))
    with tfnb.capture() as run:
        call()
        with pytest.raises(Invalid):
            call()
    assert [(card.message, card.occurrences) for card in run.failures] == [("batch", 1)]


@pytest.mark.parametrize("fetched", ["its result", "its op", "both ends"])
def test_keep_going_passes_a_check_of_what_is_fed(session, fetched):
    x, fed = v1.placeholder(tf.float32), np.float32([1, np.inf])
    checked = tf.debugging.check_numerics(x, "x")
    doubled = tf.debugging.assert_all_finite(checked * 2, "doubled")
    with tfnb.capture(keep_going=True) as run:
        if fetched == "its result":
            result = session.run(checked, {x: fed})
            assert (result.tolist(), np.shares_memory(result, fed)) == ([1, np.inf], False)
        elif fetched == "its op":
            session.run(doubled.op, {x: fed})
        else:
            assert np.array(session.run([checked, doubled], {x: fed})).tolist() == [[1, np.inf], [2, np.inf]]
    assert [failure.message for failure in run.failures] == ["x", "doubled"][: 1 + (fetched != "its result")]
