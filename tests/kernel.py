"""A real ipykernel, driven the way a notebook drives it."""

import ast
import re
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from jupyter_client.manager import KernelManager

TIMEOUT = 300


@dataclass
class Reply:
    """What one cell sent back. `messages` are its IOPub messages, in order."""

    cell_id: str
    status: str = ""
    messages: list = field(default_factory=list)

    def contents(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name="stdout"):
        return "".join(content["text"] for content in self.contents("stream") if content["name"] == name)

    @property
    def result(self):
        results = self.contents("execute_result")
        return results[-1]["data"]["text/plain"] if results else None

    @property
    def display(self):
        """The last state of the last thing displayed."""
        displays = self.contents("display_data", "update_display_data")
        return displays[-1]["data"] if displays else None

    @property
    def tracebacks(self):
        errors = self.contents("error")
        return [re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error["traceback"])) for error in errors]


class Kernel:
    def __init__(self, manager, client):
        self.manager = manager
        self.client = client

    def run(self, code, on_message=None, metadata=None):
        """Run a cell. The request's `metadata` tells front ends apart; by default it is JupyterLab's."""
        reply = Reply(uuid.uuid4().hex)
        metadata = {"cellId": reply.cell_id} if metadata is None else metadata
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            reply.messages.append(message)
            if on_message:
                on_message(message)
        answer = self.client.get_shell_msg(timeout=TIMEOUT)
        while answer["msg_type"] != "execute_reply":
            answer = self.client.get_shell_msg(timeout=TIMEOUT)
        reply.status = answer["content"]["status"]
        reply.payload = answer["content"].get("payload", [])
        return reply

    def ok(self, code, metadata=None):
        reply = self.run(code, metadata=metadata)
        assert reply.status == "ok", reply.tracebacks
        return reply

    def value(self, expression):
        """The value of an expression whose `repr` is a literal."""
        return ast.literal_eval(self.ok(f"print(repr(({expression})))").stream())


@contextmanager
def start_kernel():
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
        manager.start_kernel(cwd=folder, extra_arguments=["--HistoryManager.enabled=False"])
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=TIMEOUT)
            yield Kernel(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
