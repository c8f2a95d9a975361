"""`R.vision`: the operators of object detection.

Each file can be read alone. `boxes.py` is the simplest.
"""

from ..registry import namespace_exports

FAMILIES = {
    "nms": "all_class_non_max_suppression non_max_suppression",
    "boxes": "get_valid_counts multibox_transform_loc",
    "roi_pooling": "roi_align roi_pool",
}
"""The module of each family, with the operator names that it defines."""

__getattr__, __dir__ = namespace_exports("vision")
