import importlib

import pytest

from weft import compat


@pytest.fixture
def tvm():
    compat.install()
    yield importlib.import_module("tvm")
    compat.uninstall()
