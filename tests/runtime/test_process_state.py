"""Imported modules skip the collector's young generations, and nothing else changes."""

import gc
import sys
import weakref
from types import ModuleType

import pytest

from weft.runtime.process_state import importing


class Cycle:
    def __init__(self):
        self.itself = self


def is_young(value):
    return any(each is value for generation in (0, 1) for each in gc.get_objects(generation))


@pytest.fixture
def load(monkeypatch):
    """Stands for an import: it adds a module, and gives an object that the module has made."""
    return lambda: monkeypatch.setitem(sys.modules, "newly_loaded", ModuleType("new")) or Cycle()


@pytest.mark.skipif(gc.get_freeze_count() > 0, reason="this Python starts with frozen objects")
def test_objects_of_an_import_are_old_and_can_still_be_collected(load):
    with importing():
        made = load()
    assert gc.get_freeze_count() == 0
    assert sys.version_info >= (3, 13) or not is_young(made)
    reference = weakref.ref(made)
    del made
    gc.collect()
    assert reference() is None


def test_garbage_stays_young_if_no_module_was_loaded():
    with importing():
        reference = weakref.ref(Cycle())
    gc.collect(1)
    assert reference() is None


def test_what_the_application_froze_stays_frozen(load):
    gc.freeze()
    try:
        with importing():
            load()
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()
