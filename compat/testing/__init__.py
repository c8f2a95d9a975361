"""The helpers that test suites written for TVM import: marks, references and small models."""
