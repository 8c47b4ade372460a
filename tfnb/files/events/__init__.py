"""TensorBoard event files, with tfnb's own detail inside. docs/formats.md defines what is written.

Out: `journal` → `encoder` → `container`, with `boards` for what TensorBoard draws.
In: `container` → `decoder` or `foreign` → `following`. Both ways share `schema` and `layout`.
"""
