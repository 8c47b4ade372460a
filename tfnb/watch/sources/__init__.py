"""Turns what the program does into steps.

`tapes` and `keras` hook tapes, layers and optimizers. While a function is traced they only leave notes, from
which `graphs` makes a program. `traced` sees the calls of such functions, `reading` finds the steps in each,
`taps` brings out what a call does not show, and `retracing` gets notes for a function that is older than the
watch. `eager` writes down an eager step.
"""
