"""The operators of neural networks: `ops.nn.relu(x)` builds the same call as `R.nn.relu(x)`.

`FAMILIES` says which file defines each operator. Start with `activations.py`. `windows.py` and
`layout_view.py` are helpers for convolution and pooling.
"""

from ..registry import namespace_exports

FAMILIES = {
    "activations": "gelu gelu_tanh leakyrelu prelu relu relu6 selu silu softplus",
    "softmax_ops": "log_softmax softmax",
    "normalization": "batch_norm group_norm instance_norm layer_norm rms_norm",
    "dot_product_attention": "attention attention_bias attention_var_len",
    "paged_kv_attention": "paged_attention",
    "convolutions": "conv1d conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose",
    "pooling": "avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d",
    "adaptive_pooling": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "data_movement": "batch_flatten dropout pad pixel_shuffle",
    "losses": "cross_entropy_with_logits nll_loss",
}
"""The module of each family, with the operator names that it defines.

No module may have an operator's name, since importing it would hide `ops.nn.NAME`.
"""

__getattr__, __dir__ = namespace_exports("nn")
