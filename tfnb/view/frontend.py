"""What is on the other side of the kernel, as far as the request that ran the cell gives it away."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class FrontEnd:
    """The defaults describe a script."""

    shell: Any = None
    html: bool = True
    streams: bool = False  # Output can be sent while a cell runs, and replaced later.
    honours_updates: bool = False  # It is known to show the replacement. A console never does.
    attended: bool = False  # Somebody is there to use a widget.
    plain_widgets: bool = False  # It shows widgets but can't run tfnb's extension: VS Code and Colab.
    request: str | None = None
    cell: str | None = None
    deleted_cells: tuple[str, ...] = ()


def front_end() -> FrontEnd:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return FrontEnd()
    if not hasattr(shell, "get_parent"):
        return FrontEnd(shell, html="text/html" in shell.display_formatter.active_types)
    request = shell.get_parent() or {}
    metadata = request.get("metadata") or {}
    cell = metadata.get("cellId") or (metadata.get("colab") or {}).get("cell_id")
    attended = request.get("content", {}).get("allow_stdin", True)  # nbconvert and papermill say False.
    return FrontEnd(
        shell,
        streams=hasattr(shell.display_pub, "register_hook"),  # `%%capture` swaps the publisher.
        honours_updates=cell is not None or not attended,
        attended=attended,
        plain_widgets="__vsc_ipynb_file__" in shell.user_ns or "colab" in metadata,
        request=request.get("header", {}).get("msg_id"),
        cell=cell,
        deleted_cells=tuple(metadata.get("deletedCells") or ()),
    )
