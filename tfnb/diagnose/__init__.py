"""Turns operands into failures, and snapshots of variables into training reports."""
