"""Shows a recording: as charts, a live panel, a static report or plain text."""
