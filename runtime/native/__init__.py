"""Load object code into this process, and run its parallel loops on a native thread pool.

Start with `code.py`. It reads objects with `elf.py`, links them with `linker.py`, and maps the
result with `loader.py`.
"""

from .code import NativeCode, num_threads, set_num_threads
from .packed_calls import take_packed_error

__all__ = ["NativeCode", "num_threads", "set_num_threads", "take_packed_error"]
