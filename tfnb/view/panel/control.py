"""Lets the browser reach a panel while a cell is running.

Widget messages wait in the shell channel until the cell ends. The control channel does not wait, and the
debug protocol that travels on it allows commands of one's own. A subshell would not wait either, but each
message to one flushes the running cell's pyplot figures, takes over the output of its threads, and makes the
front end show the kernel as idle.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.getipython import get_ipython

COMMAND = "tfnbRequest"
_MESSAGE = "debug_request"

Answer = Callable[[dict[str, Any]], None]


class _Door:
    """Takes the panels' requests out of a kernel's debug requests, and passes the others on."""

    def __init__(self, kernel: Any) -> None:
        self.listeners: dict[str, Answer] = {}
        self.debugger = kernel.control_handlers[_MESSAGE]
        self._session = kernel.session

    def __call__(self, stream: Any, identity: Any, message: dict[str, Any]) -> Any:
        content = message["content"]
        if content.get("command") != COMMAND:
            return self.debugger(stream, identity, message)
        answer = self.listeners.get(content["arguments"]["panel"])
        reply = {"type": "response", "request_seq": content["seq"], "command": COMMAND}
        self._session.send(stream, "debug_reply", reply | {"success": bool(answer)}, message, identity)
        if answer is not None:
            # Not on this thread, which must stay free for interrupts and the debugger.
            threading.Thread(
                target=answer, args=[content["arguments"]], name="tfnb-answer", daemon=True
            ).start()
        return None


@contextmanager
def listening(answer: Answer) -> Iterator[str]:
    """Gives an address whose requests go to `answer`; an empty one if this kernel has no control channel.

    The last listener to leave gives the kernel its own handler back.
    """
    kernel = getattr(get_ipython(), "kernel", None)
    handlers = getattr(kernel, "control_handlers", {})
    if _MESSAGE not in handlers:
        yield ""
        return
    if not isinstance(door := handlers[_MESSAGE], _Door):
        door = handlers[_MESSAGE] = _Door(kernel)
    address = uuid.uuid4().hex
    door.listeners[address] = answer
    try:
        yield address
    finally:
        del door.listeners[address]
        if not door.listeners and handlers[_MESSAGE] is door:
            handlers[_MESSAGE] = door.debugger
