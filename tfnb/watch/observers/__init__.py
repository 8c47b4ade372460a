"""Turns steps into records and evidence.

`layers` takes a sample from a copy, with `wiring` to tell which tensors matter, and `measuring` and
`reducing` to turn them into numbers. `variables` follows weights and gradients, `losses` each batch's loss,
and `origins` traces a NaN or an error to its op.
"""
