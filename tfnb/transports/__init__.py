"""Ways to get a probe's tensors to the recorder.

- `callback`: a node of a twin calls Python.
- `outputs`: XLA cannot call Python, so a compiled twin returns the tensors, and its caller calls back.
- `dump` and `fetch`: a session's graph cannot be edited, so it writes the tensors to files, or is asked.

Each ends in a `tap.Tap`. `twinning` puts the first two into a function and all that it calls.
"""
