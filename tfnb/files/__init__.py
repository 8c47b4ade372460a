"""Reads and writes runs: `.tensorout` files and TensorBoard event files."""
