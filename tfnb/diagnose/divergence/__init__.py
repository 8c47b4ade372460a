"""Finds where two recordings part: `pairing` matches series, `runs` their prints, `prints` two tensors."""
