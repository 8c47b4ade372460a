"""A new TensorFlow may move anything private. That must cost only what needs it, and never the program.

Each row of `MOVES` changes one private piece as tfnb sees it, while TensorFlow goes on using it, as after a
real rename. Then each of `PARTS` runs in a capture of its own. It must do what it does without tfnb, and
record what it records with nothing moved, unless the row lists it as lost.

To cover more, add a function under `@part()` or a row. All rows run in one child process, which imports
TensorFlow once and tfnb anew for each.
"""

import builtins
import gc
import importlib
import inspect
import json
import os
import re
import sys
import tempfile
import traceback
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial, wraps
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.forked import started

v1 = tf.compat.v1
# Converting is slow, so only one part does it.
graph_function = partial(tf.function, autograph=False)
unconverted = tf.autograph.experimental.do_not_convert

# The program. A part gives its results, and any line that it prints starts with "said".

PARTS = {}


def part(**options):
    """Add a function to the program. `options` are those of its capture."""
    return lambda function: PARTS.setdefault(function.__name__, (function, options))[0]


def error_of(function):
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError)) as caught:
        function()
    message = re.sub(r"(?s)Detected at node.*?\n\n(?=\S)", "", str(caught.value))
    return type(caught.value).__name__, re.sub(r"_\d+", "", message)


@part()
def eager():
    tf.print("said", [tf.constant(1)])


@part()
def simple():
    tf.print("said", tf.constant(1))


@part(tee=True)
def legacy():
    return v1.Print(tf.constant(2), [tf.constant(3)], "said ")


@part()
def raw():
    return tf.raw_ops.ScalarSummary(tags=tf.constant("raw"), values=tf.constant(1.5))


@part(tee=True)
def function():
    @graph_function
    def double(x):
        tf.print("said", x)
        return v1.Print(2 * x, [x], "said again ")

    return double(tf.constant(4))


@graph_function
def older(x):
    tf.print("said", x)


@part()
def traced_before():
    older(tf.constant(5))


def branching(x):
    if x > 0:
        tf.print("said", x)
    return x


@part()
def converted():
    return tf.function(branching)(tf.constant(5))


@part()
def compiled():
    """The text of a print in a compiled loop is made by eager ops, inside a callback."""

    def count():
        return tf.while_loop(lambda i: i < 2, lambda i: [load(i) + 1], [0])

    with suppress(tf.errors.InvalidArgumentError):  # Without tfnb, XLA refuses to print.
        return graph_function(count, jit_compile=True)()
    return graph_function(count)()


@part()
def seeded():
    @graph_function
    def draw():
        tf.print("said", number := tf.random.uniform((), seed=1))
        return number

    tf.random.set_seed(0)
    return draw(), draw()


@unconverted
def load(x):
    tf.print("said", x)
    return x


@part()
def data():
    return list(tf.data.Dataset.range(2).map(load))


@part()
def data_with_variable():
    offset = tf.Variable(1, dtype=tf.int64)
    shifted = unconverted(lambda x: load(x + offset))
    return list(tf.data.Dataset.range(2).map(shifted))


@part()
def reduce():
    add = unconverted(lambda total, x: total + load(x))
    return tf.data.Dataset.range(2).reduce(np.int64(0), add)


@part()
def summary():
    return tf.summary.scalar("loss", 0.5, step=1)


@part()
def written():
    with tempfile.TemporaryDirectory() as folder, tf.summary.create_file_writer(folder).as_default():
        return tf.summary.scalar("loss", 0.5, step=1)


@part()
def traced_summary():
    return graph_function(lambda x: tf.summary.scalar("loss", x, step=1))(tf.constant(0.5))


@part()
def check():
    return error_of(lambda: tf.debugging.assert_positive(tf.constant([1, -1])))


@part()
def shape_check():
    return error_of(lambda: tf.debugging.assert_rank(tf.zeros(2), 3))


@part()
def traced_check():
    checked = graph_function(lambda x: tf.debugging.check_numerics(x, "x"))
    return error_of(lambda: checked(tf.constant([1, np.nan])))


@part(keep_going=True)
def skipped_check():
    with suppress(tf.errors.InvalidArgumentError):
        tf.debugging.assert_positive(tf.constant([1, -1]))


@part(keep_going=True)
def skipped_numerics():
    with suppress(tf.errors.InvalidArgumentError):
        tf.debugging.check_numerics(tf.constant([1, np.nan]), "x")


@contextmanager
def printing_session():
    with tf.Graph().as_default(), v1.Session() as opened:
        x = v1.placeholder(tf.int32, (), "x")
        with tf.control_dependencies([tf.print("said", x)]):
            y = tf.add(x, 1, "y")
        yield opened, x, y


@part()
def session():
    with printing_session() as (opened, x, y):
        return opened.run([y, y.op], {x: 6})


@part()
def session_legacy():
    with tf.Graph().as_default(), v1.Session() as opened:
        x = v1.placeholder(tf.int32, ())
        opened.run(v1.Print(x, [x], "said "), {x: 8})


@part()
def session_callable():
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    with printing_session() as (opened, x, y):
        plan = CallableOptions(feed=[x.name], fetch=[y.name])
        return opened._make_callable_from_options(plan)(np.array(7, np.int32))


# Ways to move a piece. Each gives a context manager, and calls `met` when tfnb comes upon the change.


def asked_by_tfnb():
    """Whether the caller's caller is tfnb, and is not just passing on a look-up of TensorFlow's."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__getattr__" or frame.f_globals is globals():
        if frame.f_code.co_name not in ("__getattr__", "__getattribute__") or frame.f_back is None:
            return False
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").startswith("tfnb.")


def find(path):
    """`path` is a module below `tensorflow`, or `module:Class`."""
    module, _, names = path.partition(":")
    found = importlib.import_module(f"tensorflow.{module}")
    for name in filter(None, names.split(".")):
        found = getattr(found, name)
    return found


@contextmanager
def looking_up(owner, look_up):
    """Send each look-up in a module, or in an instance of a class, through `look_up(self, name)`."""
    if not isinstance(owner, ModuleType):
        with mock.patch.object(owner, "__getattribute__", look_up):
            yield
        return
    kind = type(owner)
    owner.__class__ = type("Changed", (kind,), {"__getattribute__": look_up})
    try:
        yield
    finally:
        owner.__class__ = kind


@contextmanager
def no_module(path, met):
    gone, run_import, import_module = f"tensorflow.{path}", builtins.__import__, importlib.import_module

    def refuse():
        met()
        raise ModuleNotFoundError(f"No module named {gone!r}")

    def statement(name, globals=None, locals=None, fromlist=(), level=0):
        if gone in (name, *(f"{name}.{item}" for item in fromlist or ())) and asked_by_tfnb():
            refuse()
        return run_import(name, globals, locals, fromlist, level)

    def call(name, package=None):
        return refuse() if name == gone and asked_by_tfnb() else import_module(name, package)

    with mock.patch.object(builtins, "__import__", statement), mock.patch("importlib.import_module", call):
        yield


@contextmanager
def renamed(path, met):
    """An attribute of a module, of a class or of its instances."""
    path, _, name = path.rpartition(".")
    owner = find(path)
    plain = (type(owner) if isinstance(owner, ModuleType) else owner).__getattribute__

    def refuse():
        met()
        raise AttributeError(f"{path} has no attribute {name!r}")

    def look_up(self, wanted):
        return refuse() if wanted == name and asked_by_tfnb() else plain(self, wanted)

    class Hidden:
        def __get__(self, instance, kind):
            if asked_by_tfnb():
                refuse()
            return member.__get__(instance, kind) if hasattr(member, "__get__") else member

    member = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
    in_class = member is not None and not inspect.ismemberdescriptor(member)
    with mock.patch.object(owner, name, Hidden()) if in_class else looking_up(owner, look_up):
        yield


@contextmanager
def changed_signature(path, met, first):
    """A function gets a parameter, which TensorFlow passes to whatever it finds under the function's name."""
    path, _, name = path.rpartition(".")
    owner, marker = find(path), object()
    plain = (type(owner) if isinstance(owner, ModuleType) else owner).__getattribute__
    old, place = getattr(owner, name), int(isinstance(owner, type))

    @wraps(old)
    def new(*args, added=None, **kwargs):
        if first and args[place] is not marker:
            raise TypeError(f"{name}() got arguments of the wrong types")
        return old(*args[:place], *args[place + first :], **kwargs)

    new.__code__ = new.__code__.replace(co_filename=tf.__file__)  # It is not the user's code.
    with suppress(ValueError):  # A function written in C has no signature.
        parameters = list(inspect.signature(old).parameters.values())
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if first else inspect.Parameter.KEYWORD_ONLY
        last = len(parameters) - (parameters[-1].kind is inspect.Parameter.VAR_KEYWORD)
        parameters.insert(place if first else last, inspect.Parameter("added", kind))
        new.__signature__ = inspect.Signature(parameters)

    def look_up(self, wanted):
        found = plain(self, wanted)
        if wanted != name or asked_by_tfnb():
            return found
        met()
        return partial(found, marker) if first else partial(found, added=marker)

    with mock.patch.object(owner, name, new), looking_up(owner, look_up):
        yield


def new_first_parameter(path, met):
    return changed_signature(path, met, first=True)


def new_keyword(path, met):
    return changed_signature(path, met, first=False)


# The table: how a piece is moved, its path, and the parts whose recording that spoils.

FUNCTIONS = "function traced_before converted compiled seeded traced_summary traced_check"
DATA = "data data_with_variable reduce"
SESSIONS = "session session_legacy session_callable"
ATOMIC = "python.eager.polymorphic_function.atomic_function"
CONCRETE = "python.eager.polymorphic_function.concrete_function:ConcreteFunction"
CONTEXT = "python.eager.context:Context"
SESSION = "python.client.session:BaseSession"
C_API = "python.client.pywrap_tf_session"

MOVES = [
    # Prints.
    (no_module, "python.ops.gen_logging_ops", "eager legacy"),
    (no_module, "python.ops.logging_ops", "eager"),
    (no_module, "python.ops.gen_string_ops", ""),
    (no_module, "python.framework.ops", ""),
    (no_module, "python.util.traceback_utils", ""),
    (no_module, "python.framework.op_def_registry", ""),
    (renamed, "python.ops.gen_logging_ops._print", "legacy"),
    (renamed, "python.ops.gen_logging_ops.pywrap_tfe", "raw"),
    (renamed, "python.framework.ops:_EagerTensorBase._numpy", ""),
    (renamed, "python.framework.ops:Graph._distribution_strategy_stack", ""),
    (new_keyword, "python.ops.gen_logging_ops.print_v2", "eager"),
    (new_first_parameter, "python.ops.gen_logging_ops._print", "legacy"),
    # tf.function.
    (no_module, "python.eager.core", ""),
    (no_module, ATOMIC, FUNCTIONS),
    (no_module, "python.ops.script_ops", f"{FUNCTIONS} {DATA}"),
    (no_module, "python.util.tf_stack", ""),
    (renamed, "python.pywrap_tfe.TFE_Py_Execute", ""),
    (renamed, "python.eager.context.context", f"{FUNCTIONS} {DATA}"),
    (renamed, f"{ATOMIC}.from_func_graph", "traced_summary"),
    (renamed, f"{ATOMIC}:AtomicFunction._bound_context", "seeded"),
    (renamed, f"{CONTEXT}.call_function", FUNCTIONS),
    (renamed, f"{CONTEXT}.device_spec", FUNCTIONS),
    (renamed, f"{CONTEXT}.get_graph_debug_info", "traced_before"),
    (renamed, f"{CONTEXT}._initialized", FUNCTIONS),
    (renamed, f"{CONTEXT}._server_def", f"{FUNCTIONS} {DATA}"),
    (renamed, f"{CONTEXT}._rng", ""),
    (new_keyword, f"{CONTEXT}.call_function", FUNCTIONS),
    (new_first_parameter, "python.eager.core._status_to_exception", ""),
    # tf.data.
    (no_module, "python.ops.gen_dataset_ops", DATA),
    (no_module, "python.ops.gen_experimental_dataset_ops", ""),
    (no_module, "python.data.ops.structured_function", "data_with_variable"),
    (no_module, "python.data.ops.multi_device_iterator_ops", ""),
    (renamed, "python.ops.gen_dataset_ops.reduce_dataset", "reduce"),
    (renamed, "python.data.ops.dataset_ops:DatasetV2._functions", DATA),
    (renamed, f"{CONCRETE}._inference_function", "reduce"),
    (new_first_parameter, "python.ops.gen_dataset_ops.make_iterator", "data data_with_variable"),
    (new_first_parameter, "python.ops.gen_dataset_ops.iterator_get_next", ""),
    # Summaries.
    (no_module, "python.ops.gen_summary_ops", ""),
    (renamed, "python.ops.summary_ops_v2._summary_state", "summary written traced_summary"),
    (new_first_parameter, "python.ops.gen_summary_ops.create_summary_file_writer", ""),
    # Checks.
    (no_module, "python.ops.check_ops", "shape_check skipped_check"),
    (no_module, "python.ops.gen_array_ops", "skipped_numerics"),
    (no_module, "python.util.dispatch", "shape_check skipped_check"),
    (renamed, "python.ops.check_ops._make_assert_msg_data", ""),
    (renamed, "python.util.dispatch:OpDispatcher.handle", "shape_check skipped_check"),
    (new_keyword, "python.framework.ops.raise_from_not_ok_status", "skipped_numerics"),
    # Sessions.
    (no_module, "python.client.session", SESSIONS),
    (no_module, C_API, SESSIONS),
    (no_module, "core.protobuf.config_pb2", SESSIONS),
    (renamed, "python.eager.context.eager_mode", "session_legacy"),
    (renamed, f"{SESSION}._call_tf_sessionprun", ""),
    (renamed, f"{SESSION}._extend_graph", SESSIONS),
    (renamed, f"{SESSION}._Callable._session", "session_callable"),
    (renamed, "python.framework.ops:Operation._control_flow_context", SESSIONS),
    (renamed, "python.framework.ops:SymbolicTensor._as_tf_output", "session session_legacy"),
    (new_keyword, f"{SESSION}._call_tf_sessionrun", "session session_legacy"),
    (new_keyword, f"{SESSION}._make_callable_from_options", "session_callable"),
    (new_first_parameter, f"{C_API}.TF_SessionRun_wrapper", "session session_legacy"),
]

# The child process.


@contextmanager
def screen_in_file():
    with tempfile.TemporaryFile("w+") as file, ExitStack() as stack:
        stack.callback(os.close, real := os.dup(2))
        stack.callback(os.dup2, real, 2)
        os.dup2(file.fileno(), 2)
        yield file


def outcome(program, capture):
    """What one part did, and what was recorded of it."""
    with screen_in_file() as screen, capture() as run:
        try:
            results = repr([np.asarray(result).tolist() for result in tf.nest.flatten(program())])
        except Exception as error:
            results = f"raised {error!r}"
        screen.seek(0)
        text = screen.read()
    if run is None:
        return {"did": [results, sorted(set(re.findall("said.*", text)))]}
    series = {name: [record.value.tolist() for record in records] for name, records in run.items()}
    lines = [records.source and records.source.line for records in run.values()]
    failures = [(failure.check, failure.explanation.headline, failure.raised) for failure in run.failures]
    return {
        "did": [results, sorted(set(re.findall("said.*", text + run.text)))],
        "recorded": repr([series, lines, failures]),
        "notices": [f"{n.code}: {n.message}" for n in run.notices if n.code != "no-native"],
    }


def run_program(row):
    """`row` is a place in `MOVES`, "unmoved", or "plain" to go without tfnb."""
    if row == "plain":
        return {name: outcome(program, nullcontext) for name, (program, _) in PARTS.items()}
    for name in [name for name in sys.modules if name.partition(".")[0] == "tfnb"]:
        del sys.modules[name]
    met = mock.Mock()
    with nullcontext() if row == "unmoved" else MOVES[row][0](MOVES[row][1], met):
        capture = importlib.import_module("tfnb").capture
        found = {
            name: outcome(program, partial(capture, **options)) for name, (program, options) in PARTS.items()
        }
    assert row == "unmoved" or met.called, "Nothing uses this piece."
    return found


def serve():
    older.get_concrete_function(tf.constant(5))
    for line in sys.stdin:
        gc.freeze()  # Or each search of the heap would walk all of TensorFlow.
        try:
            print(json.dumps(run_program(json.loads(line))), flush=True)
        except Exception:
            print(json.dumps(traceback.format_exc()), flush=True)


@pytest.fixture(scope="module")
def outcomes():
    """Gives the outcome of each part for a row."""
    with started(f"import {__name__}; {__name__}.serve()") as child:

        def ask(row):
            print(json.dumps(row), file=child.stdin, flush=True)
            answer = json.loads(child.stdout.readline() or json.dumps(child.stderr.read()))
            assert isinstance(answer, dict), answer
            return answer

        yield cache(ask)


def column(outcomes, key):
    return {name: outcome[key] for name, outcome in outcomes.items()}


def test_with_nothing_moved_every_part_is_recorded_with_no_notice(outcomes):
    unmoved = outcomes("unmoved")
    assert column(unmoved, "did") == column(outcomes("plain"), "did")
    for name, outcome in unmoved.items():
        assert not outcome["did"][0].startswith("raised"), name
        assert outcome["recorded"] != repr([{}, [], []]), name
        assert outcome["notices"] == [], name


@pytest.mark.parametrize("row", range(len(MOVES)), ids=[f"{how.__name__}-{path}" for how, path, _ in MOVES])
def test_a_moved_piece_costs_only_what_needs_it_and_a_notice(row, outcomes):
    moved, unmoved = outcomes(row), outcomes("unmoved")
    lost = {name for name in PARTS if moved[name]["recorded"] != unmoved[name]["recorded"]}
    assert column(moved, "did") == column(outcomes("plain"), "did")
    assert lost == set(MOVES[row][2].split())
    assert [name for name in lost if not moved[name]["notices"]] == []
