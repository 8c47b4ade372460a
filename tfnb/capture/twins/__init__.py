"""Edited copies of graph functions, which run in their stead while the user's graphs stay as they are.

`graph` is what an edit sees and does, `edit` is how one plugs in, and `rewriting` applies them all to a
function and to everything that it calls.
"""
