"""The fuzzer, which finds miscompilations with random programs.

Start with `campaign.py`, the main loop. `programs.py` generates a program from the steps in the
`*_steps.py` files, and `checks.py` has the properties that it must satisfy.
"""

from .campaign import Finding, hunt
from .checks import CHECKS, Failure, check_program
from .programs import Program, random_program

__all__ = ["CHECKS", "Failure", "Finding", "Program", "check_program", "hunt", "random_program"]
