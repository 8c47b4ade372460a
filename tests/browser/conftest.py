"""One Jupyter server for the session, one browser for each test file."""

from functools import partial

import pytest

from tests.browser.driver import chromium, notebook
from tests.browser.server import jupyter_server


@pytest.fixture(scope="session")
def server():
    with jupyter_server() as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    # Not for the session: while Playwright is open its event loop keeps other tests from running theirs.
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def open_notebook(browser, server):
    """`with open_notebook(cells, app="lab", width=1400) as book:`"""
    return partial(notebook, browser, server)


@pytest.fixture(scope="module")
def book(open_notebook):
    """An empty JupyterLab notebook and its kernel, shared by a file's tests. Each adds its own cells."""
    with open_notebook() as opened:
        yield opened
