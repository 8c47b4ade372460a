"""The user's code: which of its lines a stack or a node stands for, and what the calls there say."""
