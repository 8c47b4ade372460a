"""The user's models: which there are, their variables and layers, and what each of those is called."""
