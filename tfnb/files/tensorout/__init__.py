"""Reads PrintIdentity's files: `lines` splits them, `numbers` parses, `wholeness` finds what was cut."""
