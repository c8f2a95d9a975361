# Written by `python -m weft.dsl.relax.signatures`; do not edit.
# fmt: off
# ruff: noqa
import typing as _t
def abs(x: _t.Any) -> _t.Any:
    """The absolute value."""
def acos(x: _t.Any) -> _t.Any:
    """The inverse cosine."""
def acosh(x: _t.Any) -> _t.Any:
    """The inverse hyperbolic cosine."""
def add(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The sum."""
def arange(start: _t.Any, end: _t.Any = None, step: _t.Any = 1, dtype: _t.Any = None) -> _t.Any:
    """The numbers from `start`, by `step`, up to but not including `end`.

    Given one number, that is the end. The dtype is int64, or float32 if any is a float."""
def argmax(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The first position of the greatest element, or of a NaN, along `axis` (None: flattened)."""
def argmin(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The first position of the least element, or of a NaN, along `axis` (None: flattened)."""
def argsort(data: _t.Any, axis: _t.Any = -1, descending: _t.Any = False, dtype: _t.Any = 'int32') -> _t.Any:
    """The positions that sort the elements along `axis`."""
def asin(x: _t.Any) -> _t.Any:
    """The inverse sine."""
def asinh(x: _t.Any) -> _t.Any:
    """The inverse hyperbolic sine."""
def assert_op(condition: _t.Any, format_args: _t.Any = None, format: _t.Any = '') -> _t.Any:
    """Stop with the message `format`, filled with `format_args`, unless `condition` holds."""
def astype(x: _t.Any, dtype: _t.Any) -> _t.Any:
    """Convert to `dtype`. Floats round towards zero to integers, which wrap when narrowed."""
def atan(x: _t.Any) -> _t.Any:
    """The inverse tangent."""
def atan2(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
def atanh(x: _t.Any) -> _t.Any:
    """The inverse hyperbolic tangent."""
def bitwise_and(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The bits that both have."""
def bitwise_not(x: _t.Any) -> _t.Any:
    """Flip every bit; for bool, the opposite."""
def bitwise_or(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The bits that either has."""
def bitwise_xor(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The bits that exactly one has."""
def broadcast_to(x: _t.Any, shape: _t.Any) -> _t.Any:
    """`x` repeated along the axes that it lacks or has as 1, to fill `shape`."""
def bucketize(input_tensor: _t.Any, boundaries: _t.Any, out_int32: _t.Any = False, right: _t.Any = False) -> _t.Any:
    """How many of the sorted `boundaries` lie below each element, or with `right` not above."""
class builtin:
    @staticmethod
    def alloc_tensor(shape: _t.Any, dtype: _t.Any, runtime_device_index: _t.Any = 0, storage_scope: _t.Any = 'global') -> _t.Any:
        """A new tensor whose elements are not yet written. Each call gives another one."""
    @staticmethod
    def stop_lift_params(x: _t.Any) -> _t.Any:
        """`x` itself; `LiftTransformParams` lifts nothing that is computed from the result."""
def call_builtin_with_ctx(func: _t.Any, args: _t.Any, sinfo_args: _t.Any = None) -> _t.Any:
    """Call an external function with the running VM as an extra first argument."""
def call_py_func(func_name: _t.Any, args: _t.Any, out_sinfo: _t.Any) -> _t.Any:
    """Call the registered Python function `func_name`, which gives what `out_sinfo` describes."""
def ceil(x: _t.Any) -> _t.Any:
    """Round up."""
def clip(x: _t.Any, min: _t.Any, max: _t.Any) -> _t.Any:
    """Each element, raised to the scalar `min` and then lowered to the scalar `max`."""
def collapse_sum_like(data: _t.Any, collapse_target: _t.Any) -> _t.Any:
    """`R.collapse_sum_to` the shape of `collapse_target`."""
def collapse_sum_to(data: _t.Any, shape: _t.Any) -> _t.Any:
    """Undo a broadcast: sum `data` over the axes that `shape` lacks or has as 1."""
def concat(tensors: _t.Any, axis: _t.Any = 0) -> _t.Any:
    """Join tensors along `axis`; with None, join vectors."""
def copysign(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The magnitude of `x1` with the sign of `x2`, which zeros and NaN have too."""
def cos(x: _t.Any) -> _t.Any:
    """The cosine."""
def cosh(x: _t.Any) -> _t.Any:
    """The hyperbolic cosine."""
def cummax(data: _t.Any, axis: _t.Any = None, dtype: _t.Any = None, exclusive: _t.Any = False) -> _t.Any:
    """The running maximum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""
def cummin(data: _t.Any, axis: _t.Any = None, dtype: _t.Any = None, exclusive: _t.Any = False) -> _t.Any:
    """The running minimum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""
def cumprod(data: _t.Any, axis: _t.Any = None, dtype: _t.Any = None, exclusive: _t.Any = False) -> _t.Any:
    """The running product, as `R.cumsum` is the running sum."""
def cumsum(data: _t.Any, axis: _t.Any = None, dtype: _t.Any = None, exclusive: _t.Any = False) -> _t.Any:
    """The running sum along `axis` (None: flattened); `exclusive` leaves the element out."""
def dequantize(data: _t.Any, scale: _t.Any, zero_point: _t.Any, axis: _t.Any = -1, out_dtype: _t.Any = 'float32') -> _t.Any:
    """`(data - zero_point) * scale`, as `out_dtype`."""
def dft(data: _t.Any, inverse: _t.Any = False) -> _t.Any:
    """The discrete Fourier transform of `data`, which is (..., length, 2): real, then imaginary.

    `inverse` changes the sign of the exponent. Neither direction divides by the length."""
def divide(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The quotient; of integers, rounded towards zero."""
def dynamic_strided_slice(x: _t.Any, begin: _t.Any, end: _t.Any, strides: _t.Any) -> _t.Any:
    """`R.strided_slice` of every axis, with the bounds in three integer vectors."""
def einsum(operands: _t.Any, subscripts: _t.Any) -> _t.Any:
    """NumPy's `einsum`. Three or more operands are multiplied in pairs, from the left."""
def equal(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 == x2`."""
def erf(x: _t.Any) -> _t.Any:
    """The error function."""
def erfc(x: _t.Any) -> _t.Any:
    """`1 - erf(x)`, accurate also where that is tiny."""
def ewise_fma(x1: _t.Any, x2: _t.Any, x3: _t.Any) -> _t.Any:
    """`x1 * x2 + x3`."""
def exp(x: _t.Any) -> _t.Any:
    """The exponential."""
def expand_dims(x: _t.Any, axis: _t.Any) -> _t.Any:
    """Insert axes of size 1, which have the positions `axis` in the result."""
def eye(n: _t.Any, m: _t.Any = None, k: _t.Any = 0, dtype: _t.Any = 'float32') -> _t.Any:
    """An `n` by `m` matrix with ones on its `k`th diagonal and zeros elsewhere."""
def eye_like(x: _t.Any, k: _t.Any = 0, dtype: _t.Any = None) -> _t.Any:
    """`R.eye` with the shape of the matrix `x`, and its dtype unless one is given."""
def flatten(x: _t.Any) -> _t.Any:
    """The elements along one axis."""
def flip(data: _t.Any, axis: _t.Any) -> _t.Any:
    """The elements in reverse order along `axis`, or along every axis for None."""
def floor(x: _t.Any) -> _t.Any:
    """Round down."""
def floor_divide(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The quotient, rounded down."""
def floor_mod(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The remainder that has the sign of `x2`, as in Python."""
def full(shape: _t.Any, fill_value: _t.Any, dtype: _t.Any = None) -> _t.Any:
    """A tensor of `shape` whose elements are `fill_value`, in its dtype unless one is given."""
def full_like(x: _t.Any, fill_value: _t.Any, dtype: _t.Any = None) -> _t.Any:
    """A tensor like `x` whose elements are `fill_value`."""
def gather_elements(data: _t.Any, indices: _t.Any, axis: _t.Any = 0) -> _t.Any:
    """For each position of `indices`, the element of `data` there, but at that index on `axis`."""
def gather_nd(data: _t.Any, indices: _t.Any, batch_dims: _t.Any = 0) -> _t.Any:
    """The slices of `data` at the index tuples along the last axis of `indices`.

    The first `batch_dims` axes of both are shared, and not indexed."""
class grad:
    @staticmethod
    def avg_pool1d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1,), strides: _t.Any = (1,), padding: _t.Any = (0, 0), dilation: _t.Any = (1,), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.avg_pool1d`."""
    @staticmethod
    def avg_pool2d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1, 1), strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), dilation: _t.Any = (1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCHW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.avg_pool2d`."""
    @staticmethod
    def avg_pool3d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1, 1, 1), strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), dilation: _t.Any = (1, 1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCDHW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.avg_pool3d`."""
    @staticmethod
    def end_checkpoint(input: _t.Any) -> _t.Any:
        """`input` itself, which the backward pass keeps. It ends `R.grad.start_checkpoint`."""
    @staticmethod
    def max_pool1d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1,), strides: _t.Any = (1,), padding: _t.Any = (0, 0), dilation: _t.Any = (1,), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.max_pool1d`."""
    @staticmethod
    def max_pool2d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1, 1), strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), dilation: _t.Any = (1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCHW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.max_pool2d`."""
    @staticmethod
    def max_pool3d_backward(output_grad: _t.Any, data: _t.Any, pool_size: _t.Any = (1, 1, 1), strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), dilation: _t.Any = (1, 1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCDHW', out_layout: _t.Any = None) -> _t.Any:
        """The gradient of `data` in `R.nn.max_pool3d`."""
    @staticmethod
    def nll_loss_backward(output_grad: _t.Any, predictions: _t.Any, targets: _t.Any, weights: _t.Any = None, reduction: _t.Any = 'mean', ignore_index: _t.Any = -100) -> _t.Any:
        """The gradient of `predictions` in `R.nn.nll_loss`."""
    @staticmethod
    def no_grad(input: _t.Any) -> _t.Any:
        """`input` itself, through which no gradient flows."""
    @staticmethod
    def start_checkpoint(input: _t.Any) -> _t.Any:
        """`input` itself. The backward pass recomputes what follows, instead of keeping it."""
    @staticmethod
    def take_backward(output_grad: _t.Any, x: _t.Any, indices: _t.Any, axis: _t.Any = None, mode: _t.Any = 'fast') -> _t.Any:
        """The gradient of `x` in `R.take(x, indices, axis)`."""
def greater(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 > x2`."""
def greater_equal(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 >= x2`."""
def hamming_window(window_size: _t.Any, periodic: _t.Any, alpha: _t.Any, beta: _t.Any, dtype: _t.Any) -> _t.Any:
    """`alpha - beta * cos(2 pi i / N)`, where N is `window_size`, less one unless `periodic`."""
def hint_on_device(data: _t.Any, dst_vdevice: _t.Any, memory_scope: _t.Any = 'global') -> _t.Any:
    """`data`, with the hint that it lives on the device `dst_vdevice`, such as "cuda:1"."""
def hypot(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`sqrt(x1 * x1 + x2 * x2)`, without overflow or underflow in the squares."""
class image:
    @staticmethod
    def affine_grid(data: _t.Any, size: _t.Any, align_corners: _t.Any = True) -> _t.Any:
        """The grid of `size` that a batch of 2x3 or 3x4 affine matrices makes, for `grid_sample`."""
    @staticmethod
    def grid_sample(data: _t.Any, grid: _t.Any, method: _t.Any = 'bilinear', layout: _t.Any = 'NCHW', padding_mode: _t.Any = 'zeros', align_corners: _t.Any = False) -> _t.Any:
        """Interpolate `data` at the coordinates of `grid`, which is (batch, 2 or 3, ...)."""
    @staticmethod
    def resize1d(data: _t.Any, size: _t.Any, *args: _t.Any, **attributes: _t.Any) -> _t.Any:
        """Resize one dimension to `size`. See `R.image.resize2d`."""
    @staticmethod
    def resize2d(data: _t.Any, size: _t.Any, *args: _t.Any, **attributes: _t.Any) -> _t.Any:
        """Resize two dimensions to `size`, with the attributes of ONNX's Resize.

        They are `roi`, `layout`, `method`, `coordinate_transformation_mode`, `rounding_method`,
        `cubic_alpha`, `cubic_exclude`, `extrapolation_value`, `out_dtype` and `scales`.
        Interpolated integers are rounded. `scales`, if given, relate the coordinates
        of the two images in the place of their sizes."""
    @staticmethod
    def resize3d(data: _t.Any, size: _t.Any, *args: _t.Any, **attributes: _t.Any) -> _t.Any:
        """Resize three dimensions to `size`. See `R.image.resize2d`."""
def index_put(data: _t.Any, indices: _t.Any, values: _t.Any, accumulate: _t.Any = False) -> _t.Any:
    """NumPy's `data[indices] = values` on a copy, or with `accumulate` its `np.add.at`."""
def index_tensor(data: _t.Any, indices: _t.Any) -> _t.Any:
    """NumPy's `data[indices]`, for a tuple of integer tensors that broadcast."""
def invoke_closure(closure: _t.Any, args: _t.Any, sinfo_args: _t.Any = None) -> _t.Any:
    """Call a closure on `args`, followed by the values that it captured."""
def invoke_pure_closure(closure: _t.Any, args: _t.Any, sinfo_args: _t.Any = None) -> _t.Any:
    """`R.invoke_closure`, promising that the closure has no effects."""
def isfinite(x: _t.Any) -> _t.Any:
    """Whether the element is neither infinite nor NaN."""
def isinf(x: _t.Any) -> _t.Any:
    """Whether the element is infinite."""
def isnan(x: _t.Any) -> _t.Any:
    """Whether the element is NaN."""
def layout_transform(x: _t.Any, index_map: _t.Any, pad_value: _t.Any = None, axis_separators: _t.Any = None, input_axis_separators: _t.Any = None) -> _t.Any:
    """Put the element at `i` at `index_map(*i)`; positions left over hold `pad_value`, or zero.

    The map must be one-to-one, and made of `+`, `-`, `*`, `//` and `%`. The axis separators
    are hints for devices with memory of several dimensions; they do not change the result."""
def left_shift(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`x1 << x2`; zero if the count is negative or not less than the dtype's width."""
def less(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 < x2`."""
def less_equal(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 <= x2`."""
def lgamma(x: _t.Any) -> _t.Any:
    """The logarithm of the absolute value of the gamma function."""
def linear(data: _t.Any, weight: _t.Any, bias: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
    """`data @ weight.T + bias`, as calls of `R.permute_dims`, `R.matmul` and `R.add`."""
def log(x: _t.Any) -> _t.Any:
    """The natural logarithm."""
def log10(x: _t.Any) -> _t.Any:
    """The logarithm to base 10."""
def log2(x: _t.Any) -> _t.Any:
    """The logarithm to base 2."""
def log_add_exp(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`log(exp(x1) + exp(x2))`, without overflow."""
def log_cumsum_exp(data: _t.Any, axis: _t.Any = None, dtype: _t.Any = None, exclusive: _t.Any = False) -> _t.Any:
    """`log(cumsum(exp(data)))`, without overflow."""
def logical_and(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether both are nonzero, in their dtype."""
def logical_not(x: _t.Any) -> _t.Any:
    """One where the element is zero and zero elsewhere, in the same dtype."""
def logical_or(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether either is nonzero, in their dtype."""
def logical_xor(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether exactly one is nonzero, in their dtype."""
def make_closure(func: _t.Any, args: _t.Any) -> _t.Any:
    """A function together with the values of its last parameters."""
def masked_fill(x: _t.Any, mask: _t.Any, value: _t.Any) -> _t.Any:
    """`x`, with `value` where `mask` holds: `R.where` of `R.full_like`."""
def matmul(x1: _t.Any, x2: _t.Any, out_dtype: _t.Any = None) -> _t.Any:
    """NumPy's matrix product, summed in `out_dtype`: leading axes broadcast; vectors are fine."""
def max(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The greatest element over `axis`: NaN if there is one, the lowest value if none."""
def maximum(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The greater element; NaN if either is NaN."""
def mean(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The mean over `axis`; of integers, rounded towards zero."""
def median(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The lower median over `axis`, or NaN if there is one; for one axis, with its position."""
class memory:
    @staticmethod
    def alloc_storage(size: _t.Any, virtual_device_index: _t.Any, storage_scope: _t.Any, dtype: _t.Any) -> _t.Any:
        """New memory of `size`, a shape that holds the number of bytes."""
    @staticmethod
    def alloc_tensor(storage: _t.Any, offset: _t.Any, shape: _t.Any, dtype: _t.Any, runtime_device_ind: _t.Any = 0) -> _t.Any:
        """A tensor that starts `offset` bytes into `storage`."""
    @staticmethod
    def ensure_zero_offset(data: _t.Any) -> _t.Any:
        """The elements of `data`, in a tensor that starts at the start of its memory."""
    @staticmethod
    def kill_storage(storage: _t.Any) -> _t.Any:
        """Say that a storage is not used again."""
    @staticmethod
    def kill_tensor(tensor: _t.Any) -> _t.Any:
        """Say that a tensor is not used again."""
    @staticmethod
    def view(data: _t.Any, shape: _t.Any = None, dtype: _t.Any = None, relative_byte_offset: _t.Any = None) -> _t.Any:
        """The memory of `data`, from `relative_byte_offset` on, with another shape or dtype.

        In the call, an operand that is left out is the empty tuple."""
def meshgrid(tensors: _t.Any, indexing: _t.Any = 'ij') -> _t.Any:
    """Each vector repeated along the axes of the others; "xy" swaps the first two axes."""
def min(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The least element over `axis`: NaN if there is one, the highest value if none."""
def minimum(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The lesser element; NaN if either is NaN."""
def mod(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The remainder that has the sign of `x1`, as in C."""
def multinomial_from_uniform(prob: _t.Any, uniform_sample: _t.Any, sample_indices: _t.Any, dtype: _t.Any = 'int64') -> _t.Any:
    """For each sample, the first column where the running sum of a row of `prob` exceeds it.

    `uniform_sample` and `sample_indices`, which names the rows, are columns of one length."""
def multiply(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The product."""
def negative(x: _t.Any) -> _t.Any:
    """The opposite number."""
def nextafter(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The float that follows `x1` in the direction of `x2`."""
class nn:
    @staticmethod
    def adaptive_avg_pool1d(data: _t.Any, output_size: _t.Any = None, layout: _t.Any = 'NCW', out_layout: _t.Any = None) -> _t.Any:
        """Average one dimension down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def adaptive_avg_pool2d(data: _t.Any, output_size: _t.Any = None, layout: _t.Any = 'NCHW', out_layout: _t.Any = None) -> _t.Any:
        """Average two dimensions down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def adaptive_avg_pool3d(data: _t.Any, output_size: _t.Any = None, layout: _t.Any = 'NCDHW', out_layout: _t.Any = None) -> _t.Any:
        """Average three dimensions down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def attention(query: _t.Any, key: _t.Any, value: _t.Any, bias: _t.Any = None, scale: _t.Any = None, causal_mask: _t.Any = None, window_size: _t.Any = None, undefined_weights: _t.Any = None) -> _t.Any:
        """`softmax(query @ key.T * scale + bias) @ value` for each head.

        Tensors are (batch, sequence, heads, features), and `bias` broadcasts to (batch, heads,
        queries, keys). Several query heads may share a key head. `scale` defaults to one over
        the root of the features. A `causal_mask` aligns the first ("TopLeft") or the last
        ("BottomRight") query and key; a query then sees `window_size` keys, up to its own.

        With `undefined_weights`, infinities and NaN behave as in the separate operators. The scores
        are rounded to the query's dtype after each step. Where a row's softmax is undefined, since a
        score is NaN or infinity or all are minus infinity, its weights are all "nan" or all "zero"."""
    @staticmethod
    def attention_bias(query: _t.Any, key: _t.Any, value: _t.Any, bias: _t.Any = None, scale: _t.Any = None, causal_mask: _t.Any = None, window_size: _t.Any = None) -> _t.Any:
        """Another name for `R.nn.attention`."""
    @staticmethod
    def attention_var_len(queries: _t.Any, keys: _t.Any, values: _t.Any, seqstart_q: _t.Any, max_seqlen_q: _t.Any, seqstart_k: _t.Any = None, max_seqlen_k: _t.Any = None, scale: _t.Any = None, causal_mask: _t.Any = None, window_size: _t.Any = None) -> _t.Any:
        """`R.nn.attention` within each of several sequences that are packed end to end.

        The batch size is 1. `seqstart_q` and `seqstart_k` hold where each sequence starts, and
        then where the last one ends. The two greatest lengths do not affect the result."""
    @staticmethod
    def avg_pool1d(data: _t.Any, pool_size: _t.Any = (1,), strides: _t.Any = (1,), padding: _t.Any = (0, 0), dilation: _t.Any = (1,), ceil_mode: _t.Any = False, count_include_pad: _t.Any = True, layout: _t.Any = 'NCW', out_layout: _t.Any = None) -> _t.Any:
        """The mean of each window, in one dimension."""
    @staticmethod
    def avg_pool2d(data: _t.Any, pool_size: _t.Any = (1, 1), strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), dilation: _t.Any = (1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCHW', out_layout: _t.Any = None) -> _t.Any:
        """The mean of each window, in two dimensions."""
    @staticmethod
    def avg_pool3d(data: _t.Any, pool_size: _t.Any = (1, 1, 1), strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), dilation: _t.Any = (1, 1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = True, layout: _t.Any = 'NCDHW', out_layout: _t.Any = None) -> _t.Any:
        """The mean of each window, in three dimensions."""
    @staticmethod
    def batch_flatten(data: _t.Any) -> _t.Any:
        """Keep the first axis, and flatten all the others into a second."""
    @staticmethod
    def batch_norm(data: _t.Any, gamma: _t.Any, beta: _t.Any, moving_mean: _t.Any, moving_var: _t.Any, axis: _t.Any, epsilon: _t.Any = ..., center: _t.Any = True, scale: _t.Any = True, momentum: _t.Any = ..., training: _t.Any = True) -> _t.Any:
        """Normalise each channel along `axis`; give the result and the two moving statistics.

        In `training` it uses the batch's own statistics, and moves the others towards them
        by `momentum`. Otherwise it uses the moving ones, and returns them unchanged."""
    @staticmethod
    def conv1d(data: _t.Any, weight: _t.Any, strides: _t.Any = (1,), padding: _t.Any = (0, 0), dilation: _t.Any = (1,), groups: _t.Any = 1, data_layout: _t.Any = 'NCW', kernel_layout: _t.Any = 'OIW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """Convolve in one dimension. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv1d_transpose(data: _t.Any, weight: _t.Any, strides: _t.Any = (1,), padding: _t.Any = (0, 0), output_padding: _t.Any = (0,), dilation: _t.Any = (1,), groups: _t.Any = 1, data_layout: _t.Any = 'NCW', kernel_layout: _t.Any = 'IOW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """The transpose of `R.nn.conv1d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def conv2d(data: _t.Any, weight: _t.Any, strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), dilation: _t.Any = (1, 1), groups: _t.Any = 1, data_layout: _t.Any = 'NCHW', kernel_layout: _t.Any = 'OIHW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """Convolve in two dimensions. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv2d_transpose(data: _t.Any, weight: _t.Any, strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), output_padding: _t.Any = (0, 0), dilation: _t.Any = (1, 1), groups: _t.Any = 1, data_layout: _t.Any = 'NCHW', kernel_layout: _t.Any = 'IOHW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """The transpose of `R.nn.conv2d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def conv3d(data: _t.Any, weight: _t.Any, strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), dilation: _t.Any = (1, 1, 1), groups: _t.Any = 1, data_layout: _t.Any = 'NCDHW', kernel_layout: _t.Any = 'OIDHW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """Convolve in three dimensions. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv3d_transpose(data: _t.Any, weight: _t.Any, strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), output_padding: _t.Any = (0, 0, 0), dilation: _t.Any = (1, 1, 1), groups: _t.Any = 1, data_layout: _t.Any = 'NCDHW', kernel_layout: _t.Any = 'IODHW', out_layout: _t.Any = None, out_dtype: _t.Any = None) -> _t.Any:
        """The transpose of `R.nn.conv3d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def cross_entropy_with_logits(predictions: _t.Any, labels: _t.Any) -> _t.Any:
        """`-sum(predictions * labels)`, divided by the size of the first axis if there are several.

        Despite the name, `predictions` are logarithms of probabilities: see `R.nn.log_softmax`."""
    @staticmethod
    def dropout(data: _t.Any, rate: _t.Any = ...) -> _t.Any:
        """Dropout as in inference: the data unchanged, and a mask of ones. Nothing is random."""
    @staticmethod
    def gelu(x: _t.Any) -> _t.Any:
        """`x` times the normal distribution's cumulative probability at `x`."""
    @staticmethod
    def gelu_tanh(x: _t.Any) -> _t.Any:
        """`R.nn.gelu`, approximated with `tanh`."""
    @staticmethod
    def group_norm(data: _t.Any, gamma: _t.Any, beta: _t.Any, num_groups: _t.Any, channel_axis: _t.Any, axes: _t.Any, epsilon: _t.Any = ..., center: _t.Any = True, scale: _t.Any = True) -> _t.Any:
        """Like `R.nn.instance_norm`, with statistics shared in `num_groups` runs of channels."""
    @staticmethod
    def instance_norm(data: _t.Any, gamma: _t.Any, beta: _t.Any, channel_axis: _t.Any, axes: _t.Any, epsilon: _t.Any = ..., center: _t.Any = True, scale: _t.Any = True) -> _t.Any:
        """Standardise over `axes`, then apply the `gamma` and `beta` of each channel."""
    @staticmethod
    def layer_norm(data: _t.Any, gamma: _t.Any, beta: _t.Any, axes: _t.Any, epsilon: _t.Any = ..., center: _t.Any = True, scale: _t.Any = True) -> _t.Any:
        """Standardise over `axes`, then apply `gamma` and `beta`, which have the sizes of those."""
    @staticmethod
    def leakyrelu(x: _t.Any, alpha: _t.Any = ...) -> _t.Any:
        """Keep positive elements and scale the others by `alpha`."""
    @staticmethod
    def log_softmax(data: _t.Any, axis: _t.Any = -1) -> _t.Any:
        """The logarithm of `R.nn.softmax`, accurate also where that rounds to 0 or 1."""
    @staticmethod
    def max_pool1d(data: _t.Any, pool_size: _t.Any = (1,), strides: _t.Any = (1,), padding: _t.Any = (0, 0), dilation: _t.Any = (1,), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCW', out_layout: _t.Any = None) -> _t.Any:
        """The greatest element of each window, in one dimension."""
    @staticmethod
    def max_pool2d(data: _t.Any, pool_size: _t.Any = (1, 1), strides: _t.Any = (1, 1), padding: _t.Any = (0, 0, 0, 0), dilation: _t.Any = (1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCHW', out_layout: _t.Any = None) -> _t.Any:
        """The greatest element of each window, in two dimensions."""
    @staticmethod
    def max_pool3d(data: _t.Any, pool_size: _t.Any = (1, 1, 1), strides: _t.Any = (1, 1, 1), padding: _t.Any = (0, 0, 0, 0, 0, 0), dilation: _t.Any = (1, 1, 1), ceil_mode: _t.Any = False, count_include_pad: _t.Any = False, layout: _t.Any = 'NCDHW', out_layout: _t.Any = None) -> _t.Any:
        """The greatest element of each window, in three dimensions."""
    @staticmethod
    def nll_loss(predictions: _t.Any, targets: _t.Any, weights: _t.Any = None, reduction: _t.Any = 'mean', ignore_index: _t.Any = -100) -> _t.Any:
        """Minus the prediction of each target class, times that class's weight.

        Classes lie along axis 1 of `predictions`. Targets equal to `ignore_index` do not count,
        and the mean is weighted."""
    @staticmethod
    def pad(data: _t.Any, pad_width: _t.Any, pad_mode: _t.Any = 'constant', pad_value: _t.Any = ...) -> _t.Any:
        """Add elements around each axis; `pad_width` is (before, after) for one axis after another.

        They are `pad_value`, or mirror the data, repeat its edge, or wrap around.
        A negative width removes elements."""
    @staticmethod
    def paged_attention(query: _t.Any, key_pages: _t.Any, value_pages: _t.Any, page_table: _t.Any, mask: _t.Any, return_lse: _t.Any = False) -> _t.Any:
        """`softmax(query @ keys) @ values` over the pages that `page_table` lists, read in place.

        `query` is (batch, heads, rows, features), and is scaled already. `key_pages` is (heads, pages,
        features, slots), `value_pages` is (heads, pages, slots, features), and `page_table` is
        (batch, n). A row sees the slots for which `mask`, of (batch, rows, n, slots), is true, and
        gives zeros if there are none. With `return_lse`, the logarithm of each row's sum of
        exponentials comes second."""
    @staticmethod
    def pixel_shuffle(data: _t.Any, upscale_factor: _t.Any) -> _t.Any:
        """Move channels into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    @staticmethod
    def prelu(data: _t.Any, alpha: _t.Any, axis: _t.Any = 1) -> _t.Any:
        """Scale the negative elements by `alpha`: a factor for each place along `axis`, or just one."""
    @staticmethod
    def relu(x: _t.Any) -> _t.Any:
        """`max(x, 0)`."""
    @staticmethod
    def relu6(data: _t.Any) -> _t.Any:
        """`min(max(x, 0), 6)`, as a call of `R.clip`."""
    @staticmethod
    def rms_norm(data: _t.Any, weight: _t.Any, axes: _t.Any = (-1,), epsilon: _t.Any = ...) -> _t.Any:
        """Divide by the root of the mean square over `axes`, then multiply by `weight`."""
    @staticmethod
    def selu(x: _t.Any) -> _t.Any:
        """The scaled exponential linear unit."""
    @staticmethod
    def silu(x: _t.Any) -> _t.Any:
        """`x * sigmoid(x)`."""
    @staticmethod
    def softmax(data: _t.Any, axis: _t.Any = -1) -> _t.Any:
        """`exp(x)`, divided by its sum along `axis`."""
    @staticmethod
    def softplus(x: _t.Any, beta: _t.Any = ..., threshold: _t.Any = ...) -> _t.Any:
        """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` exceeds `threshold`."""
def nonzero(x: _t.Any) -> _t.Any:
    """The indices of the nonzero elements: a row for each axis, a column for each element."""
def not_equal(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """Whether `x1 != x2`."""
def null_value() -> _t.Any:
    """The absent value, which is None in Python."""
def omitted_constant(index: _t.Any = 0) -> _t.Any:
    """Entry `index` of a table of constants that the script lacks. It can be read, but not run."""
def one_hot(indices: _t.Any, on_value: _t.Any, off_value: _t.Any, depth: _t.Any, axis: _t.Any = -1) -> _t.Any:
    """A new axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index outside `range(depth)` gives only `off_value`. Python's floats give float32."""
def ones(shape: _t.Any, dtype: _t.Any) -> _t.Any:
    """A tensor of ones."""
def ones_like(x: _t.Any, dtype: _t.Any = None) -> _t.Any:
    """A tensor of ones with the shape of `x`, and its dtype unless one is given."""
def outer(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The outer product of two vectors."""
def permute_dims(x: _t.Any, axes: _t.Any = None) -> _t.Any:
    """Reorder the axes: the result's axis `i` is the input's `axes[i]`. None reverses them."""
def power(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`x1` to the power `x2`. An integer to a negative power is rounded towards zero."""
def print(*values: _t.Any, format: _t.Any = '') -> _t.Any:
    """Print values, in the `{}` of `format` or else with spaces between them."""
def prod(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The product over `axis`."""
def quantize(data: _t.Any, scale: _t.Any, zero_point: _t.Any, axis: _t.Any = -1, out_dtype: _t.Any = 'int8') -> _t.Any:
    """`round(data / scale) + zero_point`, saturated to `out_dtype`; float8 is not rounded first."""
def repeat(data: _t.Any, repeats: _t.Any, axis: _t.Any = None) -> _t.Any:
    """Each element `repeats` times in a row along `axis`, or in the flattened tensor for None."""
def reshape(x: _t.Any, shape: _t.Any) -> _t.Any:
    """The same elements with the sizes `shape`, of which one may be -1 for the rest.

    In a Python sequence, 0 copies the input's size at that position, unless the input is empty.
    A -1 must be written as such: a size that is negative only at run time is an error."""
def reverse_sequence(data: _t.Any, seq_lengths: _t.Any, seq_axis: _t.Any = 1, batch_axis: _t.Any = 0) -> _t.Any:
    """For each position `b` along `batch_axis`, reverse the first `seq_lengths[b]` elements."""
def right_shift(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`x1 >> x2`; a count that is negative or too great leaves only the sign."""
def round(x: _t.Any) -> _t.Any:
    """Round to the nearest integer, and ties to the even one."""
def rsqrt(x: _t.Any) -> _t.Any:
    """One over the square root."""
def scatter_elements(data: _t.Any, indices: _t.Any, updates: _t.Any, axis: _t.Any = 0, reduction: _t.Any = 'update') -> _t.Any:
    """The inverse of `R.gather_elements`: write `updates` where that would read.

    The reduction "mean" averages the old element and all its updates."""
def scatter_nd(data: _t.Any, indices: _t.Any, updates: _t.Any, reduction: _t.Any = 'update') -> _t.Any:
    """The inverse of `R.gather_nd`, with the reductions of `R.scatter_elements`."""
def shape_of(expr: _t.Any) -> _t.Any:
    """The shape of a tensor."""
def shape_to_tensor(expr: _t.Any) -> _t.Any:
    """The sizes of a shape, as an int64 vector."""
def sigmoid(x: _t.Any) -> _t.Any:
    """The logistic function, `1 / (1 + exp(-x))`."""
def sign(x: _t.Any) -> _t.Any:
    """-1, 0 or 1 by the sign; NaN stays NaN."""
def sin(x: _t.Any) -> _t.Any:
    """The sine."""
def sinh(x: _t.Any) -> _t.Any:
    """The hyperbolic sine."""
def size(expr: _t.Any) -> _t.Any:
    """How many elements a tensor has, as an int64 tensor without axes."""
def slice_scatter(input_tensor: _t.Any, src: _t.Any, start: _t.Any, end: _t.Any, step: _t.Any, axis: _t.Any = 0) -> _t.Any:
    """`input_tensor` with `src` in the place of the slice `start:end:step` along `axis`."""
def sort(x: _t.Any, axis: _t.Any = -1, descending: _t.Any = False) -> _t.Any:
    """The elements in order along `axis`."""
def split(x: _t.Any, indices_or_sections: _t.Any, axis: _t.Any = 0) -> _t.Any:
    """Cut along `axis` at the given indices, or into that many parts, the last perhaps shorter.

    The result is a tuple, unless there is only one part."""
def sqrt(x: _t.Any) -> _t.Any:
    """The square root."""
def square(x: _t.Any) -> _t.Any:
    """The square."""
def squeeze(x: _t.Any, axis: _t.Any = None) -> _t.Any:
    """Drop those of the axes `axis` whose size is 1; with None, every such axis."""
def stack(tensors: _t.Any, axis: _t.Any = 0) -> _t.Any:
    """Join tensors of one shape along a new axis, which has the position `axis` in the result."""
def std(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The square root of `R.variance`."""
def strided_slice(x: _t.Any, axes: _t.Any, begin: _t.Any, end: _t.Any, strides: _t.Any = None, assume_inbound: _t.Any = False) -> _t.Any:
    """Python's `begin[i]:end[i]:strides[i]` along each `axes[i]`.

    With `assume_inbound`, symbolic bounds are not clamped, which gives simpler sizes;
    the kernel checks them instead."""
def subtract(x1: _t.Any, x2: _t.Any) -> _t.Any:
    """The difference."""
def sum(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The sum over `axis`."""
def take(x: _t.Any, indices: _t.Any, axis: _t.Any = None, mode: _t.Any = 'fast') -> _t.Any:
    """The slices at `indices` along `axis`, or the elements of the flattened tensor for None.

    An index outside the axis is an error ("fast"), is moved to the nearest end ("clip"),
    wraps around ("wrap"), or gives NaN ("nan"). Only "fast" and "wrap" count from the end."""
def tan(x: _t.Any) -> _t.Any:
    """The tangent."""
def tanh(x: _t.Any) -> _t.Any:
    """The hyperbolic tangent."""
def tensor_to_shape(expr: _t.Any) -> _t.Any:
    """The elements of an integer vector, as a shape."""
def tile(data: _t.Any, repeats: _t.Any) -> _t.Any:
    """The whole tensor, `repeats[i]` times along each axis; the shorter gets leading ones."""
def to_vdevice(data: _t.Any, dst_vdevice: _t.Any) -> _t.Any:
    """A copy of a tensor on the virtual device `dst_vdevice`."""
def topk(data: _t.Any, k: _t.Any = 1, axis: _t.Any = -1, ret_type: _t.Any = 'both', largest: _t.Any = True, dtype: _t.Any = 'int32') -> _t.Any:
    """The `k` largest or smallest elements along `axis` in order, their positions, or both.

    All are given if there are fewer than `k`, or if `k` is not positive."""
def tril(x: _t.Any, k: _t.Any = 0) -> _t.Any:
    """The elements on and below the `k`th diagonal of the last two axes, and zero above."""
def triu(x: _t.Any, k: _t.Any = 0) -> _t.Any:
    """The elements on and above the `k`th diagonal of the last two axes, and zero below."""
def trunc(x: _t.Any) -> _t.Any:
    """Round towards zero."""
def unique(x: _t.Any, sorted: _t.Any = True, return_index: _t.Any = False, return_inverse: _t.Any = False, return_counts: _t.Any = False, axis: _t.Any = None) -> _t.Any:
    """The distinct elements, or slices along `axis`: sorted, or else in order of appearance.

    On request a tuple adds where each first appears, which one each of the input's is,
    and how often each appears. NaNs are equal to one another."""
def variance(x: _t.Any, axis: _t.Any = None, keepdims: _t.Any = False) -> _t.Any:
    """The mean squared distance from the mean over `axis`, without Bessel's correction."""
class vision:
    @staticmethod
    def all_class_non_max_suppression(boxes: _t.Any, scores: _t.Any, max_output_boxes_per_class: _t.Any, iou_threshold: _t.Any, score_threshold: _t.Any, output_format: _t.Any = 'onnx') -> _t.Any:
        """Suppress within each class; `boxes` is (batch, boxes, 4), `scores` (batch, classes, boxes).

        "onnx" gives rows of (batch, class, box) and their number. "tensorflow" gives, for each
        batch, rows of (class, box), their scores and their number. Zeros follow the rows.
        A `max_output_boxes_per_class` that is not positive sets no limit."""
    @staticmethod
    def get_valid_counts(data: _t.Any, score_threshold: _t.Any = ..., id_index: _t.Any = 0, score_index: _t.Any = 1) -> _t.Any:
        """Move to the front the boxes that score above the threshold and have a class of 0 or more.

        Gives their number in each batch, the boxes, and where each was; -1 fills the rest."""
    @staticmethod
    def multibox_transform_loc(cls_pred: _t.Any, loc_pred: _t.Any, anchor: _t.Any, clip: _t.Any = False, threshold: _t.Any = ..., variances: _t.Any = (1.0, 1.0, 1.0, 1.0), keep_background: _t.Any = True, apply_softmax: _t.Any = True) -> _t.Any:
        """Decode an SSD detector's output into boxes (ymin, xmin, ymax, xmax) and class scores.

        `cls_pred` is (batch, classes, boxes), `loc_pred` is (batch, 4 * boxes) as (x, y, w, h),
        and `anchor` is (1, boxes, 4) as (left, top, right, bottom)."""
    @staticmethod
    def non_max_suppression(data: _t.Any, valid_count: _t.Any, indices: _t.Any, max_output_size: _t.Any = -1, iou_threshold: _t.Any = ..., force_suppress: _t.Any = False, top_k: _t.Any = -1, coord_start: _t.Any = 2, score_index: _t.Any = 1, id_index: _t.Any = 0, return_indices: _t.Any = True, invalid_to_bottom: _t.Any = False, soft_nms_sigma: _t.Any = ..., score_threshold: _t.Any = ...) -> _t.Any:
        """Suppress among the first `valid_count` boxes of each batch, as after `get_valid_counts`.

        With `return_indices` it gives the `indices` of the kept boxes and their number; otherwise
        the boxes by falling score, with -1 in the place of those suppressed, or after the others
        if `invalid_to_bottom`. A positive `soft_nms_sigma` also lowers the scores of boxes that
        overlap less, drops them at `score_threshold`, and always gives the boxes first."""
    @staticmethod
    def roi_align(data: _t.Any, rois: _t.Any, pooled_size: _t.Any, spatial_scale: _t.Any, sample_ratio: _t.Any = -1, aligned: _t.Any = False, layout: _t.Any = 'NCHW', mode: _t.Any = 'avg') -> _t.Any:
        """Pool bilinear samples: `sample_ratio` along each side of a bin, or about one a pixel.

        A region is at least one pixel wide and high, unless `aligned`. Pixels' centres are at whole
        coordinates either way: for PyTorch's `aligned`, also subtract `0.5 / spatial_scale`."""
    @staticmethod
    def roi_pool(data: _t.Any, rois: _t.Any, pooled_size: _t.Any, spatial_scale: _t.Any, layout: _t.Any = 'NCHW') -> _t.Any:
        """The greatest pixel of each bin, or 0 if it has none. Regions are rounded to pixels."""
class vm:
    @staticmethod
    def alloc_storage(shape: _t.Any, runtime_device_index: _t.Any, dtype: _t.Any, storage_scope: _t.Any = 'global') -> _t.Any:
        """New memory for `shape` elements of `dtype`."""
    @staticmethod
    def alloc_tensor(storage: _t.Any, offset: _t.Any, shape: _t.Any, dtype: _t.Any, runtime_device_ind: _t.Any = 0) -> _t.Any:
        """A tensor that starts `offset` bytes into `storage`."""
    @staticmethod
    def call_tir_dyn(func: _t.Any, args: _t.Any) -> _t.Any:
        """Call a prim_func on `args`, whose last field is a shape that is unpacked into scalars."""
    @staticmethod
    def kill_object(obj: _t.Any) -> _t.Any:
        """Release the register that holds `obj`."""
def where(condition: _t.Any, x1: _t.Any, x2: _t.Any) -> _t.Any:
    """`x1` where `condition` holds and `x2` elsewhere; all three broadcast."""
def wrap_param(data: _t.Any, dtype: _t.Any = 'float32') -> _t.Any:
    """Mark a tensor as a model's parameter, to be held as `dtype`. It computes `R.astype`."""
def zeros(shape: _t.Any, dtype: _t.Any) -> _t.Any:
    """A tensor of zeros."""
def zeros_like(x: _t.Any, dtype: _t.Any = None) -> _t.Any:
    """A tensor of zeros with the shape of `x`, and its dtype unless one is given."""
