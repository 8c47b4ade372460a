"""Turns what the program does into steps.

`tapes` hooks tapes and layers. While a function is traced it only leaves notes, from which `graphs` reads a
program. `traced` sees the calls of such functions, `taps` brings out what a call does not show, and
`retracing` gets notes for a function that is older than the watch. `eager` writes down an eager step.
"""
