"""The interactive panel: the half that runs in the kernel. The other half is built into `static/`."""

from tfnb.view.panel.widget import Panel

__all__ = ["Panel"]
