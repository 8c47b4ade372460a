"""Outputs of the original C++ op, which users' files and hashes come from."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Golden(NamedTuple):
    name: str
    array: np.ndarray
    text_line: str | None
    hash_line: str

    def lines(self):
        """Pairs of the `hash` option and the line that it gives."""
        return [(False, self.text_line), (True, self.hash_line)][self.text_line is None :]


def _array(case):
    dtype, values = np.dtype(case["dtype"]), case["values"]
    if "formula" in values:
        return eval(values["formula"], {"np": np})
    bits = np.array([int(digits, 16) for digits in values["hex"]], f"u{dtype.itemsize}")
    return bits.view(dtype).reshape(case["shape"])


GOLDEN = [
    Golden(case["name"], _array(case), case["text_line"], case["hash_line"])
    for case in json.loads(Path(__file__).with_name("print_identity.json").read_text())
]
