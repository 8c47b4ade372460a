"""The IPython extension: flags → capture → display."""

from __future__ import annotations

from IPython.core.interactiveshell import InteractiveShell

from tfnb.ipython.extension import TFPrintMagics


def load_into(shell: InteractiveShell) -> None:
    unload_from(shell)
    TFPrintMagics(shell).install()


def unload_from(shell: InteractiveShell) -> None:
    if (magic := shell.find_cell_magic("tfprint")) is not None:
        magic.__self__.uninstall()
