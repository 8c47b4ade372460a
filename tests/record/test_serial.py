"""A printing thread is never stuck behind another, wherever that one is stopped."""

import itertools
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tfnb
from tests.record.feeding import HERE, THERE
from tfnb.files.writing import stream
from tfnb.record.failure import Failure
from tfnb.record.leaf import Leaf
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.record.serial import Serial
from tfnb.run import Run

PACKAGE = str(Path(tfnb.__file__).parent)


def impatient_recorder():
    return Recorder(Recording(serial=Serial(patience=0.001)))


def on_another_thread(work):
    """What an iterator's destructor does: it waits for a thread that prints."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive(), "It is stuck."


def on_this_thread(work):
    """What a signal handler does."""
    work()


def stopped_at(line, work, interruption):
    """Run `work`, and `interruption` before its nth line in tfnb. False if it has too few lines."""
    lines, earlier = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            interruption()
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return next(lines) > line


def write_and_read(recorder):
    recorder.print("own\n", [Leaf("own", np.ones(2))], HERE)
    recorder.fail(Failure("assert_less", source=HERE))
    recorder.notice("never-ran", "own")
    assert "own" in list(Run(recorder.recording))


@pytest.mark.parametrize("where", [on_another_thread, on_this_thread])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_print_gets_through_at_whichever_line_a_writer_or_reader_is_stopped(where, streamed, tmp_path):
    recorder = impatient_recorder()
    run, printed = Run(recorder.recording), []

    def tap():
        printed.append(len(printed))
        recorder.print("", [Leaf("tap", np.asarray(printed[-1]))], THERE)
        recorder.fail(Failure("assert_equal", source=THERE))

    with stream(recorder, tmp_path) if streamed else nullcontext():
        line = 0
        while stopped_at(line, lambda: write_and_read(recorder), lambda: where(tap)):
            line += 1
            assert len(run["tap"]) == line  # Nothing is left waiting.
        recorder.finish()
    assert line > 100
    for one in [run, tfnb.load(tmp_path)] if streamed else [run]:
        assert [record.value for record in one["tap"]] == printed
        assert {failure.check: failure.occurrences for failure in one.failures} == {
            "assert_equal": line,
            "assert_less": line + 1,
        }
        assert [notice.message for notice in one.notices] == ["own"]


def test_a_print_that_has_to_wait_has_the_values_of_its_own_moment():
    recorder, weights = impatient_recorder(), np.zeros(2)
    with recorder.recording.serial:
        on_another_thread(lambda: recorder.print("", [Leaf("w", weights.copy)], HERE))
        weights += 1
        assert recorder.recording.prints == 0
    assert recorder.recording.series["w"][0].value.tolist() == [0, 0]


def test_a_fault_in_a_print_that_another_thread_records_is_a_notice_and_later_prints_arrive():
    recorder = impatient_recorder()
    with recorder.recording.serial:
        for value in ([[1], [1, 2]], [3]):
            on_another_thread(lambda value=value: recorder.print("", [Leaf("x", value)], HERE))
    assert [notice.code for notice in recorder.recording.notices] == ["internal-error"]
    assert [record.value for record in recorder.recording.series["x"]] == [3]


def test_a_job_waits_for_a_holder_that_is_not_stalled_and_runs_on_its_own_thread():
    serial, ran_on = Serial(patience=60), []
    thread = threading.Thread(target=serial.submit, args=[lambda: ran_on.append(threading.current_thread())])
    with serial:
        thread.start()
        thread.join(0.05)
        assert (thread.is_alive(), ran_on) == (True, [])
    thread.join()
    assert ran_on == [thread]


def test_an_interrupted_job_gives_up_the_turn():
    serial, ran = Serial(), []

    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        serial.submit(interrupted)
    on_another_thread(lambda: serial.submit(lambda: ran.append(True)))
    assert ran
