"""Data-parallel algorithms, for the operators whose loops on a CPU are sequential.

Each is a few plain loop nests in which every iteration writes its own elements, so the default
rules can prove them independent and give them to a GPU's threads. They use no atomic operations,
and give the same result in every run. Start with `scans.py`, on which most of the others build.
"""
