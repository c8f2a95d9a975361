"""`tvm.meta_schedule`, on `weft.tune`.

Start with `entry_points.py`. `spaces.py` has the space generators, `records.py` the databases,
`measuring.py` the builders and the runners, and `search.py` a search that takes a program's parts.
"""
