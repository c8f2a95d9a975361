"""Loop passes that the default pipeline does not run, for users' own pipelines.

Most have a counterpart of the same name in TVM. `weft.passes.loop` exports them. Start with
`remove_hints.py`, which is the simplest. `scoped_rewriting.py` has the helpers that they share.
"""
