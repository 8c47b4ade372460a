"""Turns the operands of a failed check into a `Failure`. Arrays in, words and numbers out.

Each function here states one kind of claim, and gives `None` if the operands satisfy it after all. It
leaves `check`, `message`, `source` and `raised` to the caller, who knows where the check was written.
"""
