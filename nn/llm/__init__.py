"""What language models need: a paged KV cache, and rotary position embeddings.

Start with `kv_cache.py`. `step.py` reads the plan of a step, and `runtime/kv_cache/` writes it.
"""

from ...runtime.kv_cache import state_of
from . import kv_cache, position_embedding, tree_attention
from .kv_cache import AttnKind, PagedKVCache, RopeMode, TIRPagedKVCache
from .position_embedding import llama_rope

__all__ = [
    "AttnKind",
    "PagedKVCache",
    "RopeMode",
    "TIRPagedKVCache",
    "kv_cache",
    "llama_rope",
    "position_embedding",
    "state_of",
    "tree_attention",
]
