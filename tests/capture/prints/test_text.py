"""`run.text` against what the same code writes without tfnb."""

import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tfnb
from tests.capture.support import codes, values
from tests.cases import run_case
from tfnb.probes.text import format_simply

Point = namedtuple("Point", "y x")
MATRIX = np.arange(70, dtype="float32").reshape(7, 10) / 7
NUMERIC = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64"
shared_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def many_prints(x, variable):
    tf.print("label", x)
    tf.print("a:", x[0], "b =", x[1, 1], 7, None, "é\n", 0.1)
    tf.print([x[0], (x[1, 0], "text")], {"b": x[2, 2], "a": 1}, Point(x[0, 0], x[0, 1]))
    tf.print(OrderedDict(z=x[0, 1], a=x[0, 2]))
    tf.print("rows", x, summarize=-1, sep="|", end="")
    tf.print(x, summarize=1, end="<\n", output_stream=sys.stderr)
    tf.print("braces {} and '", x[0, 0], "'", sep="")
    tf.print("no tensor at all")
    tf.print()
    tf.print(tf.constant("a\tb"))
    tf.print("strings", tf.constant(["a\tb", "é"]), tf.constant("é\n"))
    tf.print("variable", variable, "empty", x[:0])
    tf.print(
        "sparse", tf.sparse.from_dense(x[:1, :3]), "ragged", tf.RaggedTensor.from_row_lengths(x[0], [9, 1])
    )
    tf.compat.v1.Print(x, [x, x[0, 0], x[0]], "legacy ", summarize=12)


@pytest.fixture(autouse=True)
def _warned_already():
    tf.compat.v1.Print(0, [0], first_n=0)  # That it is deprecated.


def test_the_log_and_what_tee_writes_are_what_tensorflow_would_have_written(mode, screen):
    program, arguments = mode(many_prints), (tf.constant(MATRIX), tf.Variable([1, 2]))
    screen()
    program(*arguments)
    plain = screen()
    with tfnb.capture() as run:
        program(*arguments)
    assert (run.text, screen(), codes(run)) == (plain, "", [])
    with tfnb.capture(tee=True) as run:
        program(*arguments)
    assert screen() == run.text == plain


def test_tee_keeps_each_print_on_its_own_stream(mode, capfd):
    @mode
    def program(x):
        tf.print("out", x, output_stream=sys.stdout)
        tf.print("err", x)

    with tfnb.capture(tee=True):
        program(tf.constant(1))
    out, err = capfd.readouterr()
    assert out == "out 1\n"
    assert err.endswith("err 1\n")


def test_a_file_stream_still_gets_its_file(mode, tmp_path, screen):
    with tfnb.capture(tee=True) as run:
        mode(lambda x: tf.print("x", x, output_stream=f"file://{tmp_path}/log") and None)(tf.constant([1, 2]))
    assert ((tmp_path / "log").read_text(), screen()) == ("x [1 2]\n", "")
    assert values(run["x"]) == [[1, 2]]


def test_a_file_that_cannot_be_written_fails_as_it_does_without_tfnb(tmp_path):
    def failure():
        with pytest.raises(tf.errors.NotFoundError) as caught:
            tf.print(tf.constant(1), output_stream=f"file://{tmp_path}/missing/log")
        return str(caught.value)

    plain = failure()
    with tfnb.capture():
        assert failure() == plain


def test_every_stream_arrives_in_order_and_pythons_prints_stay_output(capfd):
    run, _, error = run_case("where_output_goes")
    assert error is None
    assert list(run) == ["2 default stream", "3 stdout", "4 logger", "5 legacy Print"]
    assert run.text.splitlines() == [f"{name} [1.5 2.5]" for name in run]
    assert capfd.readouterr().out == "1 python\n6 python\n"


def test_bytes_that_are_not_text_lose_nothing(mode):
    with tfnb.capture() as run:
        mode(lambda raw: tf.print(raw) and None)(tf.constant(b"\xff\x00"))
    assert (run.text, values(run["raw"])) == ("\ufffd\x00\n", [b"\xff\x00"])


@pytest.mark.parametrize("options", [{"output_stream": 3.5}, {"flush": True}, {"end": 1}, {"summarize": "x"}])
def test_a_bad_call_fails_as_it_does_without_tfnb(options):
    def failure():
        with pytest.raises((TypeError, ValueError)) as caught:
            tf.print("x", tf.constant(1), **options)
        return caught.type, str(caught.value), [entry.path for entry in caught.traceback]

    plain = failure()
    with tfnb.capture() as run:
        assert failure() == plain
    assert (run.text, codes(run)) == ("", [])


def test_legacy_print_stops_after_first_n(mode):
    program = mode(lambda x: tf.compat.v1.Print(x, [x], "first ", first_n=2))
    with tfnb.capture() as run:
        results = [int(program(tf.constant(step))) for step in range(4)]
    assert (results, run.text, values(run["first"])) == ([0, 1, 2, 3], "first [0]\nfirst [1]\n", [0, 1])


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 8), max_size=3))
    dtype = draw(st.sampled_from([*NUMERIC.split(), "string"]))
    random = np.random.default_rng(draw(st.integers(0, 9)))
    if dtype == "string":
        return tf.constant(random.choice(["", "a b", 'é"\n', "'\\"], shape))
    numbers = random.choice([0, 1 / 3, 2.5, 100, 1e-7, *[np.nan, -np.inf, 1e9] * ("float" in dtype)], shape)
    return tf.cast(tf.constant(numbers), dtype)


@shared_fixtures
@given(data=st.lists(tensors(), min_size=1, max_size=2), summarize=st.integers(-1, 20))
def test_legacy_text_is_the_ops_own(screen, data, summarize):
    screen()
    tf.compat.v1.Print(0, data, "m", summarize=summarize)
    plain = screen()
    with tfnb.capture() as run:
        tf.compat.v1.Print(0, data, "m", summarize=summarize)
    assert (run.text, codes(run)) == (plain, [])


words = st.text("{}' a\né", max_size=3)


@settings(shared_fixtures, max_examples=200)
@given(
    inputs=st.lists(words | tensors() | st.integers() | st.floats() | st.booleans(), max_size=4),
    options=st.fixed_dictionaries({}, optional={"sep": words, "end": words, "summarize": st.integers(-1, 4)}),
)
def test_the_shortcut_makes_tensorflows_text_or_declines(screen, inputs, options):
    if (text := format_simply(inputs, options)) is not None:
        tf.print(*inputs, **options)
        assert text == screen()


def test_the_shortcut_takes_the_common_print():
    assert format_simply(("step", 3, "w", tf.Variable([0.5]), tf.constant(2)), {}) == "step 3 w [0.5] 2\n"
