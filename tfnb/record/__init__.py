"""What a run remembers, and what it forgets to stay within its budget."""
