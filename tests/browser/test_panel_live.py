"""The panel while its cell runs, and with real prints."""

from datetime import datetime

import numpy as np
from playwright.sync_api import expect

from tests.browser.panel import PRELUDE, show
from tests.browser.training import TRAINING, counts_at, running, wait_for_step

KERNEL = "panel.sessionContext.session.kernel"


def wait_for_bars(panel):
    expect(panel.chart.locator(".bars")).to_be_attached()
    expect(panel.root.locator(".tfnb-uncounted")).to_have_count(0)


def test_while_the_cell_runs_the_reader_selects_scrubs_hovers_and_rebins(book):
    with running(book, TRAINING) as panel:
        wait_for_step(panel, 5)
        panel.select("w")
        wait_for_step(panel, panel.step() + 5)
        assert panel.scrubber.evaluate("slider => slider.value === slider.max")

        panel.scrubber.fill("0")
        wait_for_bars(panel)
        wait_for_step(panel, int(panel.scrubber.get_attribute("max")) + 5)
        assert (panel.step(), panel.counts()) == (0, counts_at(0))
        panel.page.mouse.move(*panel.at(0.8, 0.5))
        expect(panel.readout).to_contain_text("count")

        panel.control("Exact number of bins").fill("9")
        assert panel.settled().counts() == counts_at(0, 9)
        assert book.js(f"return {KERNEL}.status;") == "busy"
        panel.button("Follow the newest print").click()
        assert panel.step() > 10
    expect(panel.root.locator(".tfnb-status")).to_contain_text("finished")
    assert panel.step() == int(book.execute("print(step - 1)"))


def test_a_running_cell_sends_at_most_five_messages_a_second(book):
    book.js("""window.sent = [];
        panel.sessionContext.session.kernel.iopubMessage.connect((_, {header}) => {
            if (/^(comm_msg|update_display_data)$/.test(header.msg_type)) sent.push(header.date);
        });""")
    with running(book, TRAINING) as panel:
        wait_for_step(panel, 5)
        panel.settled()
        book.js("sent.length = 0;")
        book.page.wait_for_function("sent.length >= 8", polling=100)
        dates = book.js("return sent;")
    seconds = np.array([datetime.fromisoformat(date.replace("Z", "+00:00")).timestamp() for date in dates])
    assert (seconds[5:] - seconds[:-5]).min() >= 1


def test_a_front_end_that_cannot_reach_a_running_cell_can_still_select_and_scrub(book):
    book.js(f"{KERNEL}.requestDebug = undefined;")
    try:
        with running(book, TRAINING) as panel:
            wait_for_step(panel, 5)
            panel.select("w")
            panel.scrubber.fill("0")
            wait_for_bars(panel)
            assert panel.counts() == counts_at(0)
            panel.control("Exact number of bins").fill("9")
            expect(panel.root).to_contain_text("Waiting for the kernel")
    finally:
        book.js(f"delete {KERNEL}.requestDebug;")
    assert panel.settled().counts() == counts_at(0, 9)


def test_using_the_panel_leaves_the_cells_figures_and_threads_and_the_debugger_alone(book):
    source = """
        import threading, matplotlib.pyplot as plt
        figure = plt.figure()
    """
    ending = """
        thread = threading.Thread(target=print, args=["open figures:", plt.get_fignums()])
        thread.start(), thread.join(), plt.close()
    """
    with running(book, source + TRAINING.replace("\n    ", "\n        ") + ending) as panel:
        wait_for_step(panel, 2)
        panel.select("w")
        request = {"type": "request", "seq": 1, "command": "debugInfo"}
        reply = book.js(f"return (await {KERNEL}.requestDebug(argument).done).content;", request)
    assert reply["body"]["isStarted"] is False
    expect(book.output(1)).to_contain_text("open figures: [1]")


def test_the_scrubber_changes_the_histogram_of_real_prints_even_with_the_kernel_cut_off(book):
    book.execute(f"{PRELUDE}\nimport tensorflow as tf\n%load_ext tfnb")
    prints = "for step in range(6):\n    tf.print('w', tf.constant(normals(1, 400, seed=step)[0]))"
    panel = show(book, f"%%tfprint --bins 20\n{prints}")
    assert panel.counts() == counts_at(5, 20)
    book.js(f"{KERNEL}._sendMessage = () => {{}};")  # Nothing that the page sends arrives.
    try:
        for step in (2, 0, 4):
            panel.scrubber.fill(str(step))
            assert panel.counts() == counts_at(step, 20)
        panel.page.mouse.move(*panel.at(0.8, 0.5))
        expect(panel.readout).to_contain_text("count")
        expect(panel.root).to_contain_text("Waiting for the kernel")
    finally:
        book.js(f"delete {KERNEL}._sendMessage;")
