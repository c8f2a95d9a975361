"""The helpers that test suites written for TVM import: marks, references and small models.

Each file stands for one of TVM's testing modules, and can be read alone.
"""
