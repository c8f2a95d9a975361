# Written by `python -m weft.dsl.relax.signatures`; do not edit.
# fmt: off
# ruff: noqa
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from ...ir import VDevice
from ...ir.relax import Call, Expr
from ...ir.tir import PrimExpr

Size: TypeAlias = int | np.integer | PrimExpr
ScalarLike: TypeAlias = Expr | float | np.generic | PrimExpr
ShapeLike: TypeAlias = Expr | Size | Sequence[Size | Expr]
TensorLike: TypeAlias = Expr | float | np.generic | np.ndarray
Value: TypeAlias = TensorLike | ScalarLike | str | Sequence[Value]
def abs(x: TensorLike) -> Call:
    """The absolute value."""
def acos(x: TensorLike) -> Call:
    """The inverse cosine."""
def acosh(x: TensorLike) -> Call:
    """The inverse hyperbolic cosine."""
def add(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The sum."""
def arange(start: ScalarLike, end: ScalarLike | None = None, step: ScalarLike = 1, dtype: str | None = None) -> Call:
    """The numbers from `start`, by `step`, up to but not including `end`.

    Given one number, that is the end. The dtype is int64, or float32 if any is a float."""
def argmax(x: TensorLike, axis: Size | None = None, keepdims: bool | Expr = False) -> Call:
    """The first position of the greatest element, or of a NaN, along `axis` (None: flattened)."""
def argmin(x: TensorLike, axis: Size | None = None, keepdims: bool | Expr = False) -> Call:
    """The first position of the least element, or of a NaN, along `axis` (None: flattened)."""
def argsort(data: TensorLike, axis: Size = -1, descending: bool | Expr = False, dtype: str = 'int32') -> Call:
    """The positions that sort the elements along `axis`."""
def asin(x: TensorLike) -> Call:
    """The inverse sine."""
def asinh(x: TensorLike) -> Call:
    """The inverse hyperbolic sine."""
def assert_op(condition: TensorLike | ScalarLike, format_args: Value | None = None, format: str | Expr = '') -> Call:
    """Stop with the message `format`, filled with `format_args`, unless `condition` holds."""
def astype(x: TensorLike, dtype: str) -> Call:
    """Convert to `dtype`. Floats round towards zero to integers, which wrap when narrowed."""
def atan(x: TensorLike) -> Call:
    """The inverse tangent."""
def atan2(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
def atanh(x: TensorLike) -> Call:
    """The inverse hyperbolic tangent."""
def bitwise_and(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The bits that both have."""
def bitwise_not(x: TensorLike) -> Call:
    """Flip every bit; for bool, the opposite."""
def bitwise_or(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The bits that either has."""
def bitwise_xor(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The bits that exactly one has."""
def broadcast_to(x: TensorLike, shape: ShapeLike) -> Call:
    """`x` repeated along the axes that it lacks or has as 1, to fill `shape`."""
def bucketize(input_tensor: TensorLike, boundaries: TensorLike, out_int32: bool | Expr = False, right: bool | Expr = False) -> Call:
    """How many of the sorted `boundaries` lie below each element, or with `right` not above."""
class builtin:
    @staticmethod
    def alloc_tensor(shape: ShapeLike, dtype: Value, runtime_device_index: ScalarLike = 0, storage_scope: Value = 'global') -> Call:
        """A new tensor whose elements are not yet written. Each call gives another one."""
    @staticmethod
    def stop_lift_params(x: Value) -> Call:
        """`x` itself; `LiftTransformParams` lifts nothing that is computed from the result."""
def call_builtin_with_ctx(func: str | Expr, args: Value, sinfo_args: object | None = None, *, out_ty: object | None = None, ty_args: object | None = None) -> Call:
    """Call an external function with the running VM as an extra first argument."""
def call_py_func(func_name: str | Expr, args: Value, out_sinfo: object | None = None, *, out_ty: object | None = None, ty_args: object | None = None) -> Call:
    """Call the registered Python function `func_name`, which gives what `out_sinfo` describes."""
def ceil(x: TensorLike) -> Call:
    """Round up."""
def clip(x: TensorLike, min: ScalarLike, max: ScalarLike) -> Call:
    """Each element, raised to the scalar `min` and then lowered to the scalar `max`."""
def collapse_sum_like(data: TensorLike, collapse_target: TensorLike) -> Call:
    """`R.collapse_sum_to` the shape of `collapse_target`."""
def collapse_sum_to(data: TensorLike, shape: ShapeLike) -> Call:
    """Undo a broadcast: sum `data` over the axes that `shape` lacks or has as 1."""
def concat(tensors: Value, axis: Size | None = 0) -> Call:
    """Join tensors along `axis`; with None, join vectors."""
def copysign(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The magnitude of `x1` with the sign of `x2`, which zeros and NaN have too."""
def cos(x: TensorLike) -> Call:
    """The cosine."""
def cosh(x: TensorLike) -> Call:
    """The hyperbolic cosine."""
def cummax(data: TensorLike, axis: Size | None = None, dtype: str | None = None, exclusive: bool | Expr | None = False) -> Call:
    """The running maximum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""
def cummin(data: TensorLike, axis: Size | None = None, dtype: str | None = None, exclusive: bool | Expr | None = False) -> Call:
    """The running minimum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""
def cumprod(data: TensorLike, axis: Size | None = None, dtype: str | None = None, exclusive: bool | Expr | None = False) -> Call:
    """The running product, as `R.cumsum` is the running sum."""
def cumsum(data: TensorLike, axis: Size | None = None, dtype: str | None = None, exclusive: bool | Expr | None = False) -> Call:
    """The running sum along `axis` (None: flattened); `exclusive` leaves the element out."""
def dequantize(data: TensorLike, scale: TensorLike, zero_point: TensorLike, axis: Size = -1, out_dtype: str = 'float32', block_size: Size = 0, bits: Literal[2, 4, 8] = 8) -> Call:
    """`(data - zero_point) * scale`, as `out_dtype`.

    `scale` and `zero_point` have one element, or one for each position along `axis`. With a
    `block_size`, they have one for each run of that length along `axis`, and the other axes of
    `data`; any of their sizes may be 1. With fewer than 8 `bits`, `data` is uint8, and the bytes of
    a block hold its first integers in their lowest bits, its next integers above those, and so on."""
def dft(data: TensorLike, inverse: bool | Expr = False) -> Call:
    """The discrete Fourier transform of `data`, which is (..., length, 2): real, then imaginary.

    `inverse` changes the sign of the exponent. Neither direction divides by the length."""
def divide(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The quotient; of integers, rounded towards zero."""
def dynamic_strided_slice(x: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike) -> Call:
    """`R.strided_slice` of every axis, with the bounds in three integer vectors."""
def einsum(operands: Value, subscripts: str) -> Call:
    """NumPy's `einsum`. Three or more operands are multiplied in pairs, from the left."""
def equal(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 == x2`."""
def erf(x: TensorLike) -> Call:
    """The error function."""
def erfc(x: TensorLike) -> Call:
    """`1 - erf(x)`, accurate also where that is tiny."""
def ewise_fma(x1: TensorLike, x2: TensorLike, x3: TensorLike) -> Call:
    """`x1 * x2 + x3`."""
def exp(x: TensorLike) -> Call:
    """The exponential."""
def expand_dims(x: TensorLike, axis: Size | Sequence[Size]) -> Call:
    """Insert axes of size 1, which have the positions `axis` in the result."""
def eye(n: ScalarLike, m: ScalarLike | None = None, k: ScalarLike = 0, dtype: str = 'float32') -> Call:
    """An `n` by `m` matrix with ones on its `k`th diagonal and zeros elsewhere."""
def eye_like(x: TensorLike, k: ScalarLike = 0, dtype: str | None = None) -> Call:
    """`R.eye` with the shape of the matrix `x`, and its dtype unless one is given."""
def flatten(x: TensorLike) -> Call:
    """The elements along one axis."""
def flip(data: TensorLike, axis: Size | None) -> Call:
    """The elements in reverse order along `axis`, or along every axis for None."""
def floor(x: TensorLike) -> Call:
    """Round down."""
def floor_divide(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The quotient, rounded down."""
def floor_mod(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The remainder that has the sign of `x2`, as in Python."""
def full(shape: ShapeLike, fill_value: TensorLike | ScalarLike, dtype: str | None = None) -> Call:
    """A tensor of `shape` whose elements are `fill_value`, in its dtype unless one is given."""
def full_like(x: TensorLike, fill_value: TensorLike | ScalarLike, dtype: str | None = None) -> Call:
    """A tensor like `x` whose elements are `fill_value`."""
def gather_elements(data: TensorLike, indices: TensorLike, axis: Size = 0) -> Call:
    """For each position of `indices`, the element of `data` there, but at that index on `axis`."""
def gather_nd(data: TensorLike, indices: TensorLike, batch_dims: Size = 0) -> Call:
    """The slices of `data` at the index tuples along the last axis of `indices`.

    The first `batch_dims` axes of both are shared, and not indexed."""
class grad:
    @staticmethod
    def avg_pool1d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1,), strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1,), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.avg_pool1d`."""
    @staticmethod
    def avg_pool2d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1), strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCHW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.avg_pool2d`."""
    @staticmethod
    def avg_pool3d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1, 1), strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCDHW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.avg_pool3d`."""
    @staticmethod
    def end_checkpoint(input: Value) -> Call:
        """`input` itself, which the backward pass keeps. It ends `R.grad.start_checkpoint`."""
    @staticmethod
    def max_pool1d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1,), strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1,), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.max_pool1d`."""
    @staticmethod
    def max_pool2d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1), strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCHW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.max_pool2d`."""
    @staticmethod
    def max_pool3d_backward(output_grad: TensorLike, data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1, 1), strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCDHW', out_layout: str | None = None) -> Call:
        """The gradient of `data` in `R.nn.max_pool3d`."""
    @staticmethod
    def nll_loss_backward(output_grad: TensorLike, predictions: TensorLike, targets: TensorLike, weights: TensorLike | None = None, reduction: Literal['none', 'mean', 'sum'] = 'mean', ignore_index: Size = -100) -> Call:
        """The gradient of `predictions` in `R.nn.nll_loss`."""
    @staticmethod
    def no_grad(input: Value) -> Call:
        """`input` itself, through which no gradient flows."""
    @staticmethod
    def start_checkpoint(input: Value) -> Call:
        """`input` itself. The backward pass recomputes what follows, instead of keeping it."""
    @staticmethod
    def take_backward(output_grad: TensorLike, x: TensorLike, indices: TensorLike, axis: Size | None = None, mode: str = 'fast') -> Call:
        """The gradient of `x` in `R.take(x, indices, axis)`."""
def greater(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 > x2`."""
def greater_equal(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 >= x2`."""
def hamming_window(window_size: ScalarLike, periodic: bool | Expr, alpha: ScalarLike, beta: ScalarLike, dtype: str) -> Call:
    """`alpha - beta * cos(2 pi i / N)`, where N is `window_size`, less one unless `periodic`."""
def hint_on_device(data: TensorLike, dst_vdevice: object, memory_scope: str = 'global') -> Call:
    """`data`, with the hint that it lives on the device `dst_vdevice`, such as "cuda:1"."""
def hypot(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """`sqrt(x1 * x1 + x2 * x2)`, without overflow or underflow in the squares."""
class image:
    @staticmethod
    def affine_grid(data: TensorLike, size: ShapeLike, align_corners: bool = True) -> Call:
        """The grid of `size` that a batch of 2x3 or 3x4 affine matrices makes, for `grid_sample`."""
    @staticmethod
    def grid_sample(data: TensorLike, grid: TensorLike, method: Literal['bilinear', 'nearest', 'bicubic'] = 'bilinear', layout: str = 'NCHW', padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros', align_corners: bool | Expr = False) -> Call:
        """Interpolate `data` at the coordinates of `grid`, which is (batch, 2 or 3, ...)."""
    @staticmethod
    def resize1d(data: TensorLike, size: ShapeLike, *args: Value, **attributes: Value) -> Call:
        """Resize one dimension to `size`. See `R.image.resize2d`."""
    @staticmethod
    def resize2d(data: TensorLike, size: ShapeLike, *args: Value, **attributes: Value) -> Call:
        """Resize two dimensions to `size`, with the attributes of ONNX's Resize.

        They are `roi`, `layout`, `method`, `coordinate_transformation_mode`, `rounding_method`,
        `cubic_alpha`, `cubic_exclude`, `extrapolation_value`, `out_dtype` and `scales`.
        Interpolated integers are rounded. `scales`, if given, relate the coordinates
        of the two images in the place of their sizes."""
    @staticmethod
    def resize3d(data: TensorLike, size: ShapeLike, *args: Value, **attributes: Value) -> Call:
        """Resize three dimensions to `size`. See `R.image.resize2d`."""
def index_put(data: TensorLike, indices: Value, values: TensorLike, accumulate: bool | Expr = False) -> Call:
    """NumPy's `data[indices] = values` on a copy, or with `accumulate` its `np.add.at`."""
def index_tensor(data: TensorLike, indices: Value) -> Call:
    """NumPy's `data[indices]`, for a tuple of integer tensors that broadcast."""
class inspect:
    @staticmethod
    def tensor_byte_offset(tensor: TensorLike) -> Call:
        """The bytes before the first element, which is 0: a view has a pointer of its own."""
    @staticmethod
    def tensor_dtype_bits(tensor: TensorLike) -> Call:
        """The bits of one element."""
    @staticmethod
    def tensor_dtype_code(tensor: TensorLike) -> Call:
        """DLPack's number for the kind of the dtype."""
    @staticmethod
    def tensor_dtype_lanes(tensor: TensorLike) -> Call:
        """The lanes of one element, which is 1: a tensor holds lanes as its last axis."""
    @staticmethod
    def tensor_elem_offset(tensor: TensorLike) -> Call:
        """The elements before the first one, which is 0."""
    @staticmethod
    def tensor_ndim(tensor: TensorLike) -> Call:
        """The number of axes."""
    @staticmethod
    def tensor_shape_i(tensor: TensorLike, axis: ScalarLike) -> Call:
        """The size of an axis."""
    @staticmethod
    def tensor_stride_i(tensor: TensorLike, axis: ScalarLike) -> Call:
        """How many elements apart the neighbours along an axis are."""
def invoke_closure(closure: TensorLike, args: Value, sinfo_args: object | None = None, *, out_ty: object | None = None, ty_args: object | None = None) -> Call:
    """Call a closure on `args`, followed by the values that it captured."""
def invoke_pure_closure(closure: TensorLike, args: Value, sinfo_args: object | None = None, *, out_ty: object | None = None, ty_args: object | None = None) -> Call:
    """`R.invoke_closure`, promising that the closure has no effects."""
def isfinite(x: TensorLike) -> Call:
    """Whether the element is neither infinite nor NaN."""
def isinf(x: TensorLike) -> Call:
    """Whether the element is infinite."""
def isnan(x: TensorLike) -> Call:
    """Whether the element is NaN."""
def layout_transform(x: TensorLike, index_map: object, pad_value: Size | ScalarLike | None = None, axis_separators: Size | Sequence[Size] | None = None, input_axis_separators: Size | Sequence[Size] | None = None) -> Call:
    """Put the element at `i` at `index_map(*i)`; positions left over hold `pad_value`, or zero.

    The map must be one-to-one, and made of `+`, `-`, `*`, `//` and `%`. The axis separators
    are hints for devices with memory of several dimensions; they do not change the result."""
def left_shift(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """`x1 << x2`; zero if the count is negative or not less than the dtype's width."""
def less(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 < x2`."""
def less_equal(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 <= x2`."""
def lgamma(x: TensorLike) -> Call:
    """The logarithm of the absolute value of the gamma function."""
def linear(data: TensorLike, weight: TensorLike, bias: TensorLike | None = None, out_dtype: str | None = None) -> Expr:
    """`data @ weight.T + bias`, as calls of `R.permute_dims`, `R.matmul` and `R.add`."""
def log(x: TensorLike) -> Call:
    """The natural logarithm."""
def log10(x: TensorLike) -> Call:
    """The logarithm to base 10."""
def log2(x: TensorLike) -> Call:
    """The logarithm to base 2."""
def log_add_exp(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """`log(exp(x1) + exp(x2))`, without overflow."""
def log_cumsum_exp(data: TensorLike, axis: Size | None = None, dtype: str | None = None, exclusive: bool | Expr | None = False) -> Call:
    """`log(cumsum(exp(data)))`, without overflow."""
def logical_and(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether both are nonzero, in their dtype."""
def logical_not(x: TensorLike) -> Call:
    """One where the element is zero and zero elsewhere, in the same dtype."""
def logical_or(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether either is nonzero, in their dtype."""
def logical_xor(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether exactly one is nonzero, in their dtype."""
def make_closure(func: Value, args: Value) -> Call:
    """A function together with the values of its last parameters."""
def masked_fill(x: TensorLike, mask: TensorLike, value: Value) -> Expr:
    """`x`, with `value` where `mask` holds: `R.where` of `R.full_like`."""
def matmul(x1: TensorLike, x2: TensorLike, out_dtype: str | None = None) -> Call:
    """NumPy's matrix product, summed in `out_dtype`: leading axes broadcast; vectors are fine."""
def max(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The greatest element over `axis`: NaN if there is one, the lowest value if none."""
def maximum(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The greater element; NaN if either is NaN."""
def mean(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The mean over `axis`; of integers, rounded towards zero."""
def median(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The lower median over `axis`, or NaN if there is one; for one axis, with its position."""
class memory:
    @staticmethod
    def alloc_storage(size: ShapeLike, virtual_device_index: ScalarLike, storage_scope: Value, dtype: Value) -> Call:
        """New memory of `size`, a shape that holds the number of bytes."""
    @staticmethod
    def alloc_tensor(storage: TensorLike, offset: ScalarLike, shape: ShapeLike, dtype: Value, runtime_device_ind: ScalarLike = 0) -> Call:
        """A tensor that starts `offset` bytes into `storage`."""
    @staticmethod
    def ensure_zero_offset(data: TensorLike) -> Call:
        """The elements of `data`, in a tensor that starts at the start of its memory."""
    @staticmethod
    def kill_storage(storage: Value) -> Call:
        """Say that a storage is not used again."""
    @staticmethod
    def kill_tensor(tensor: Value) -> Call:
        """Say that a tensor is not used again."""
    @staticmethod
    def view(data: TensorLike, shape: ShapeLike | Value | None = None, dtype: Value | None = None, relative_byte_offset: Value | None = None) -> Call:
        """The memory of `data`, from `relative_byte_offset` on, with another shape or dtype.

        In the call, an operand that is left out is the empty tuple."""
def meshgrid(tensors: Value, indexing: Literal['ij', 'xy'] = 'ij') -> Call:
    """Each vector repeated along the axes of the others; "xy" swaps the first two axes."""
def min(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The least element over `axis`: NaN if there is one, the highest value if none."""
def minimum(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The lesser element; NaN if either is NaN."""
def mod(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The remainder that has the sign of `x1`, as in C."""
def multinomial_from_uniform(prob: TensorLike, uniform_sample: TensorLike, sample_indices: TensorLike, dtype: str = 'int64') -> Call:
    """For each sample, the first column where the running sum of a row of `prob` exceeds it.

    `uniform_sample` and `sample_indices`, which names the rows, are columns of one length."""
def multiply(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The product."""
def negative(x: TensorLike) -> Call:
    """The opposite number."""
def nextafter(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The float that follows `x1` in the direction of `x2`."""
class nn:
    @staticmethod
    def adaptive_avg_pool1d(data: TensorLike, output_size: Size | Sequence[Size] | None = None, layout: str = 'NCW', out_layout: str | None = None) -> Call:
        """Average one dimension down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def adaptive_avg_pool2d(data: TensorLike, output_size: Size | Sequence[Size] | None = None, layout: str = 'NCHW', out_layout: str | None = None) -> Call:
        """Average two dimensions down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def adaptive_avg_pool3d(data: TensorLike, output_size: Size | Sequence[Size] | None = None, layout: str = 'NCDHW', out_layout: str | None = None) -> Call:
        """Average three dimensions down to `output_size`, with PyTorch's windows."""
    @staticmethod
    def attention(query: TensorLike, key: TensorLike, value: TensorLike, bias: TensorLike | None = None, scale: ScalarLike | None = None, causal_mask: Literal['TopLeft', 'BottomRight'] | None = None, window_size: Size | None = None, undefined_weights: Literal['nan', 'zero'] | None = None) -> Call:
        """`softmax(query @ key.T * scale + bias) @ value` for each head.

        Tensors are (batch, sequence, heads, features), and `bias` broadcasts to (batch, heads,
        queries, keys). Several query heads may share a key head. `scale` defaults to one over
        the root of the features. A `causal_mask` aligns the first ("TopLeft") or the last
        ("BottomRight") query and key; a query then sees `window_size` keys, up to its own.
        The keys that it does not see add nothing to its result, even if their values are not finite.

        With `undefined_weights`, infinities and NaN behave as in the separate operators. The scores
        are rounded to the query's dtype after each step. Where a row's softmax is undefined, since a
        score is NaN or infinity or all are minus infinity, its weights are all "nan" or all "zero"."""
    @staticmethod
    def attention_bias(query: TensorLike, key: TensorLike, value: TensorLike, bias: TensorLike | None = None, scale: float | None = None, causal_mask: str | None = None, window_size: int | None = None) -> Expr:
        """Another name for `R.nn.attention`."""
    @staticmethod
    def attention_var_len(queries: TensorLike, keys: TensorLike, values: TensorLike, seqstart_q: TensorLike, max_seqlen_q: Value, seqstart_k: TensorLike | None = None, max_seqlen_k: Value | None = None, scale: ScalarLike | None = None, causal_mask: Literal['TopLeft', 'BottomRight'] | None = None, window_size: int | None = None) -> Expr:
        """`R.nn.attention` within each of several sequences that are packed end to end.

        The batch size is 1. `seqstart_q` and `seqstart_k` hold where each sequence starts, and
        then where the last one ends. The two greatest lengths do not affect the result."""
    @staticmethod
    def avg_pool1d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1,), strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1,), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = True, layout: str = 'NCW', out_layout: str | None = None) -> Call:
        """The mean of each window, in one dimension."""
    @staticmethod
    def avg_pool2d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1), strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCHW', out_layout: str | None = None) -> Call:
        """The mean of each window, in two dimensions."""
    @staticmethod
    def avg_pool3d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1, 1), strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = True, layout: str = 'NCDHW', out_layout: str | None = None) -> Call:
        """The mean of each window, in three dimensions."""
    @staticmethod
    def batch_flatten(data: TensorLike) -> Call:
        """Keep the first axis, and flatten all the others into a second."""
    @staticmethod
    def batch_norm(data: TensorLike, gamma: TensorLike, beta: TensorLike, moving_mean: TensorLike, moving_var: TensorLike, axis: Size, epsilon: ScalarLike = ..., center: bool | Expr = True, scale: bool | Expr = True, momentum: ScalarLike = ..., training: bool | Expr = True) -> Call:
        """Normalise each channel along `axis`; give the result and the two moving statistics.

        In `training` it uses the batch's own statistics, and moves the others towards them
        by `momentum`. Otherwise it uses the moving ones, and returns them unchanged."""
    @staticmethod
    def conv1d(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1,), groups: Size = 1, data_layout: str = 'NCW', kernel_layout: str = 'OIW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """Convolve in one dimension. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv1d_transpose(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), output_padding: Size | Sequence[Size] = (0,), dilation: Size | Sequence[Size] = (1,), groups: Size = 1, data_layout: str = 'NCW', kernel_layout: str = 'IOW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """The transpose of `R.nn.conv1d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def conv2d(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1), groups: Size = 1, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """Convolve in two dimensions. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv2d_transpose(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), output_padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1, 1), groups: Size = 1, data_layout: str = 'NCHW', kernel_layout: str = 'IOHW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """The transpose of `R.nn.conv2d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def conv3d(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), groups: Size = 1, data_layout: str = 'NCDHW', kernel_layout: str = 'OIDHW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """Convolve in three dimensions. `padding` gives the start of each axis, then its end."""
    @staticmethod
    def conv3d_transpose(data: TensorLike, weight: TensorLike, strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), output_padding: Size | Sequence[Size] = (0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), groups: Size = 1, data_layout: str = 'NCDHW', kernel_layout: str = 'IODHW', out_layout: str | None = None, out_dtype: str | None = None) -> Call:
        """The transpose of `R.nn.conv3d`; `output_padding` lengthens the end of each axis."""
    @staticmethod
    def cross_entropy_with_logits(predictions: TensorLike, labels: TensorLike) -> Call:
        """`-sum(predictions * labels)`, divided by the size of the first axis if there are several.

        Despite the name, `predictions` are logarithms of probabilities: see `R.nn.log_softmax`."""
    @staticmethod
    def dropout(data: TensorLike, rate: ScalarLike = ...) -> Call:
        """Dropout as in inference: the data unchanged, and a mask of ones. Nothing is random."""
    @staticmethod
    def gelu(x: TensorLike) -> Call:
        """`x` times the normal distribution's cumulative probability at `x`."""
    @staticmethod
    def gelu_tanh(x: TensorLike) -> Call:
        """`R.nn.gelu`, approximated with `tanh`."""
    @staticmethod
    def group_norm(data: TensorLike, gamma: TensorLike, beta: TensorLike, num_groups: Size, channel_axis: Size, axes: Size | Sequence[Size], epsilon: ScalarLike = ..., center: bool | Expr = True, scale: bool | Expr = True) -> Call:
        """Like `R.nn.instance_norm`, with statistics shared in `num_groups` runs of channels."""
    @staticmethod
    def instance_norm(data: TensorLike, gamma: TensorLike, beta: TensorLike, channel_axis: Size, axes: Size | Sequence[Size], epsilon: ScalarLike = ..., center: bool | Expr = True, scale: bool | Expr = True) -> Call:
        """Standardise over `axes`, then apply the `gamma` and `beta` of each channel."""
    @staticmethod
    def layer_norm(data: TensorLike, gamma: TensorLike, beta: TensorLike, axes: Size | Sequence[Size], epsilon: ScalarLike = ..., center: bool | Expr = True, scale: bool | Expr = True) -> Call:
        """Standardise over `axes`, then apply `gamma` and `beta`, which have the sizes of those."""
    @staticmethod
    def leakyrelu(x: TensorLike, alpha: ScalarLike = ...) -> Call:
        """Keep positive elements and scale the others by `alpha`."""
    @staticmethod
    def log_softmax(data: TensorLike, axis: Size = -1) -> Call:
        """The logarithm of `R.nn.softmax`, accurate also where that rounds to 0 or 1."""
    @staticmethod
    def max_pool1d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1,), strides: Size | Sequence[Size] = (1,), padding: Size | Sequence[Size] = (0, 0), dilation: Size | Sequence[Size] = (1,), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCW', out_layout: str | None = None) -> Call:
        """The greatest element of each window, in one dimension."""
    @staticmethod
    def max_pool2d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1), strides: Size | Sequence[Size] = (1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCHW', out_layout: str | None = None) -> Call:
        """The greatest element of each window, in two dimensions."""
    @staticmethod
    def max_pool3d(data: TensorLike, pool_size: Size | PrimExpr | Sequence[Size | PrimExpr] = (1, 1, 1), strides: Size | Sequence[Size] = (1, 1, 1), padding: Size | Sequence[Size] = (0, 0, 0, 0, 0, 0), dilation: Size | Sequence[Size] = (1, 1, 1), ceil_mode: bool | Expr = False, count_include_pad: bool | Expr = False, layout: str = 'NCDHW', out_layout: str | None = None) -> Call:
        """The greatest element of each window, in three dimensions."""
    @staticmethod
    def nll_loss(predictions: TensorLike, targets: TensorLike, weights: TensorLike | None = None, reduction: Literal['none', 'mean', 'sum'] = 'mean', ignore_index: Size = -100) -> Call:
        """Minus the prediction of each target class, times that class's weight.

        Classes lie along axis 1 of `predictions`. Targets equal to `ignore_index` do not count,
        and the mean is weighted."""
    @staticmethod
    def pad(data: TensorLike, pad_width: Size | Sequence[Size], pad_mode: Literal['constant', 'reflect', 'replicate', 'circular'] = 'constant', pad_value: ScalarLike = ...) -> Call:
        """Add elements around each axis; `pad_width` is (before, after) for one axis after another.

        They are `pad_value`, or mirror the data, repeat its edge, or wrap around.
        A negative width removes elements."""
    @staticmethod
    def paged_attention(query: TensorLike, key_pages: TensorLike, value_pages: TensorLike, page_table: TensorLike, mask: TensorLike, return_lse: bool | Expr = False) -> Call:
        """`softmax(query @ keys) @ values` over the pages that `page_table` lists, read in place.

        `query` is (batch, heads, rows, features), and is scaled already. `key_pages` is (heads, pages,
        features, slots), `value_pages` is (heads, pages, slots, features), and `page_table` is
        (batch, n). A row sees the slots for which `mask`, of (batch, rows, n, slots), is true, and
        gives zeros if there are none. With `return_lse`, the logarithm of each row's sum of
        exponentials comes second."""
    @staticmethod
    def pixel_shuffle(data: TensorLike, upscale_factor: Size) -> Call:
        """Move channels into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    @staticmethod
    def prelu(data: TensorLike, alpha: TensorLike, axis: Size = 1) -> Call:
        """Scale the negative elements by `alpha`: a factor for each place along `axis`, or just one."""
    @staticmethod
    def relu(x: TensorLike) -> Call:
        """`max(x, 0)`."""
    @staticmethod
    def relu6(data: TensorLike) -> Expr:
        """`min(max(x, 0), 6)`, as a call of `R.clip`."""
    @staticmethod
    def rms_norm(data: TensorLike, weight: TensorLike, axes: Size | Sequence[Size] = (-1,), epsilon: ScalarLike = ...) -> Call:
        """Divide by the root of the mean square over `axes`, then multiply by `weight`."""
    @staticmethod
    def selu(x: TensorLike) -> Call:
        """The scaled exponential linear unit."""
    @staticmethod
    def silu(x: TensorLike) -> Call:
        """`x * sigmoid(x)`."""
    @staticmethod
    def softmax(data: TensorLike, axis: Size = -1) -> Call:
        """`exp(x)`, divided by its sum along `axis`."""
    @staticmethod
    def softplus(x: TensorLike, beta: ScalarLike = ..., threshold: ScalarLike = ...) -> Call:
        """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` exceeds `threshold`."""
def nonzero(x: TensorLike) -> Call:
    """The indices of the nonzero elements: a row for each axis, a column for each element."""
def not_equal(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """Whether `x1 != x2`."""
def null_value() -> Call:
    """The absent value, which is None in Python."""
def omitted_constant(index: Size = 0) -> Call:
    """Entry `index` of a table of constants that the script lacks. It can be read, but not run."""
def one_hot(indices: TensorLike, on_value: ScalarLike, off_value: ScalarLike, depth: int, axis: int = -1) -> Call:
    """A new axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index outside `range(depth)` gives only `off_value`. Python's floats give float32."""
def ones(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of ones."""
def ones_like(x: TensorLike, dtype: str | None = None) -> Call:
    """A tensor of ones with the shape of `x`, and its dtype unless one is given."""
def outer(x1: TensorLike, x2: TensorLike) -> Call:
    """The outer product of two vectors."""
def permute_dims(x: TensorLike, axes: Size | Sequence[Size] | None = None) -> Call:
    """Reorder the axes: the result's axis `i` is the input's `axes[i]`. None reverses them."""
def power(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """`x1` to the power `x2`. An integer to a negative power is rounded towards zero."""
def print(*values: Value, format: str | Expr = '') -> Call:
    """Print values, in the `{}` of `format` or else with spaces between them."""
def prod(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The product over `axis`."""
def quantization_scale(data: TensorLike, axis: Size = -1, out_dtype: str = 'float32', block_size: Size = 32, bits: Literal[2, 4, 8] = 8) -> Call:
    """A scale for each block of `data`, with which `R.quantize` makes signed integers of `bits`.

    With 8 bits, the greatest magnitude becomes 127. With fewer, the element of that magnitude
    becomes the least integer, so a scale may be negative. A block of zeros gets a tiny scale, and
    one with infinity or NaN none that is finite."""
def quantize(data: TensorLike, scale: TensorLike, zero_point: TensorLike, axis: Size = -1, out_dtype: str = 'int8', block_size: Size = 0, bits: Literal[2, 4, 8] = 8) -> Call:
    """`round(data / scale) + zero_point`, saturated to `out_dtype`; float8 is not rounded first.

    NaN gives the least integer. The parameters, `block_size` and `bits` are those of
    `R.dequantize`, which is the inverse."""
def quantized_matmul(x: TensorLike, x_scale: TensorLike, weight: TensorLike, scale: TensorLike, zero_point: TensorLike, block_size: Size = 32, bits: Literal[2, 4, 8] = 8) -> Call:
    """`x @ weight.T` in float32, for operands that are quantised in blocks along their last axes.

    `x` is int8 without a zero point, and `weight` is a matrix as `R.dequantize` takes it.
    The products in a block are summed as integers."""
def repeat(data: TensorLike, repeats: Size, axis: Size | None = None) -> Call:
    """Each element `repeats` times in a row along `axis`, or in the flattened tensor for None."""
def reshape(x: TensorLike, shape: ShapeLike) -> Call:
    """The same elements with the sizes `shape`, of which one may be -1 for the rest.

    In a Python sequence, 0 copies the input's size at that position, unless the input is empty.
    A -1 must be written as such: a size that is negative only at run time is an error."""
def reverse_sequence(data: TensorLike, seq_lengths: TensorLike, seq_axis: Size = 1, batch_axis: Size = 0) -> Call:
    """For each position `b` along `batch_axis`, reverse the first `seq_lengths[b]` elements."""
def right_shift(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """`x1 >> x2`; a count that is negative or too great leaves only the sign."""
def round(x: TensorLike) -> Call:
    """Round to the nearest integer, and ties to the even one."""
def rsqrt(x: TensorLike) -> Call:
    """One over the square root."""
def scatter_elements(data: TensorLike, indices: TensorLike, updates: TensorLike, axis: Size = 0, reduction: Literal['update', 'add', 'mul', 'mean', 'max', 'min'] = 'update') -> Call:
    """The inverse of `R.gather_elements`: write `updates` where that would read.

    The reduction "mean" averages the old element and all its updates."""
def scatter_nd(data: TensorLike, indices: TensorLike, updates: TensorLike, reduction: Literal['update', 'add', 'mul', 'mean', 'max', 'min'] = 'update') -> Call:
    """The inverse of `R.gather_nd`, with the reductions of `R.scatter_elements`."""
def shape_of(expr: TensorLike) -> Call:
    """The shape of a tensor."""
def shape_to_tensor(expr: ShapeLike) -> Call:
    """The sizes of a shape, as an int64 vector."""
def sigmoid(x: TensorLike) -> Call:
    """The logistic function, `1 / (1 + exp(-x))`."""
def sign(x: TensorLike) -> Call:
    """-1, 0 or 1 by the sign; NaN stays NaN."""
def sin(x: TensorLike) -> Call:
    """The sine."""
def sinh(x: TensorLike) -> Call:
    """The hyperbolic sine."""
def size(expr: TensorLike) -> Call:
    """How many elements a tensor has, as an int64 tensor without axes."""
def slice_scatter(input_tensor: TensorLike, src: TensorLike, start: ScalarLike, end: ScalarLike, step: ScalarLike, axis: Size = 0) -> Call:
    """`input_tensor` with `src` in the place of the slice `start:end:step` along `axis`."""
def sort(x: TensorLike, axis: Size = -1, descending: bool | Expr = False) -> Call:
    """The elements in order along `axis`."""
def split(x: TensorLike, indices_or_sections: Size | Sequence[Size], axis: Size = 0) -> Call:
    """Cut along `axis` at the given indices, or into that many parts, the last perhaps shorter.

    The result is a tuple, unless there is only one part."""
def sqrt(x: TensorLike) -> Call:
    """The square root."""
def square(x: TensorLike) -> Call:
    """The square."""
def squeeze(x: TensorLike, axis: Size | Sequence[Size] | None = None) -> Call:
    """Drop those of the axes `axis` whose size is 1; with None, every such axis."""
def stack(tensors: Value, axis: Size = 0) -> Call:
    """Join tensors of one shape along a new axis, which has the position `axis` in the result."""
def std(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The square root of `R.variance`."""
def strided_slice(x: TensorLike, axes: Value, begin: Value, end: Value, strides: Value | None = None, assume_inbound: bool = False) -> Call:
    """Python's `begin[i]:end[i]:strides[i]` along each `axes[i]`.

    With `assume_inbound`, symbolic bounds are not clamped, which gives simpler sizes;
    the kernel checks them instead."""
def subtract(x1: TensorLike | ScalarLike, x2: TensorLike | ScalarLike) -> Call:
    """The difference."""
def sum(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The sum over `axis`."""
def take(x: TensorLike, indices: ScalarLike | TensorLike, axis: Size | None = None, mode: Literal['fast', 'clip', 'wrap', 'nan'] = 'fast') -> Call:
    """The slices at `indices` along `axis`, or the elements of the flattened tensor for None.

    An index outside the axis is an error ("fast"), is moved to the nearest end ("clip"),
    wraps around ("wrap"), or gives NaN ("nan"). Only "fast" and "wrap" count from the end."""
def tan(x: TensorLike) -> Call:
    """The tangent."""
def tanh(x: TensorLike) -> Call:
    """The hyperbolic tangent."""
def tensor_to_shape(expr: TensorLike) -> Call:
    """The elements of an integer vector, as a shape."""
def tile(data: TensorLike, repeats: Size | Sequence[Size]) -> Call:
    """The whole tensor, `repeats[i]` times along each axis; the shorter gets leading ones."""
def to_vdevice(data: TensorLike, dst_vdevice: VDevice | str) -> Call:
    """A copy of a tensor on the virtual device `dst_vdevice`."""
def topk(data: TensorLike, k: Size = 1, axis: Size = -1, ret_type: Literal['both', 'values', 'indices'] = 'both', largest: bool | Expr = True, dtype: str = 'int32') -> Call:
    """The `k` largest or smallest elements along `axis` in order, their positions, or both.

    All are given if there are fewer than `k`, or if `k` is not positive."""
def tril(x: TensorLike, k: ScalarLike = 0) -> Call:
    """The elements on and below the `k`th diagonal of the last two axes, and zero above."""
def triu(x: TensorLike, k: ScalarLike = 0) -> Call:
    """The elements on and above the `k`th diagonal of the last two axes, and zero below."""
def trunc(x: TensorLike) -> Call:
    """Round towards zero."""
def unique(x: TensorLike, sorted: bool | Expr = True, return_index: bool | Expr = False, return_inverse: bool | Expr = False, return_counts: bool | Expr = False, axis: Size | None = None) -> Call:
    """The distinct elements, or slices along `axis`: sorted, or else in order of appearance.

    On request a tuple adds where each first appears, which one each of the input's is,
    and how often each appears. NaNs are equal to one another."""
def variance(x: TensorLike, axis: Size | Sequence[Size] | None = None, keepdims: bool | Expr = False) -> Call:
    """The mean squared distance from the mean over `axis`, without Bessel's correction."""
class vision:
    @staticmethod
    def all_class_non_max_suppression(boxes: TensorLike, scores: TensorLike, max_output_boxes_per_class: TensorLike, iou_threshold: TensorLike, score_threshold: TensorLike, output_format: Literal['onnx', 'tensorflow'] = 'onnx') -> Call:
        """Suppress within each class; `boxes` is (batch, boxes, 4), `scores` (batch, classes, boxes).

        "onnx" gives rows of (batch, class, box) and their number. "tensorflow" gives, for each
        batch, rows of (class, box), their scores and their number. Zeros follow the rows.
        A `max_output_boxes_per_class` that is not positive sets no limit."""
    @staticmethod
    def get_valid_counts(data: TensorLike, score_threshold: ScalarLike = ..., id_index: Size = 0, score_index: Size = 1) -> Call:
        """Move to the front the boxes that score above the threshold and have a class of 0 or more.

        Gives their number in each batch, the boxes, and where each was; -1 fills the rest."""
    @staticmethod
    def multibox_transform_loc(cls_pred: TensorLike, loc_pred: TensorLike, anchor: TensorLike, clip: bool | Expr = False, threshold: ScalarLike = ..., variances: ScalarLike | Sequence[ScalarLike] = (1.0, 1.0, 1.0, 1.0), keep_background: bool | Expr = True, apply_softmax: bool | Expr = True) -> Call:
        """Decode an SSD detector's output into boxes (ymin, xmin, ymax, xmax) and class scores.

        `cls_pred` is (batch, classes, boxes), `loc_pred` is (batch, 4 * boxes) as (x, y, w, h),
        and `anchor` is (1, boxes, 4) as (left, top, right, bottom)."""
    @staticmethod
    def non_max_suppression(data: TensorLike, valid_count: TensorLike, indices: TensorLike, max_output_size: Size = -1, iou_threshold: ScalarLike = ..., force_suppress: bool | Expr = False, top_k: Size = -1, coord_start: Size = 2, score_index: Size = 1, id_index: Size = 0, return_indices: bool | Expr = True, invalid_to_bottom: bool | Expr = False, soft_nms_sigma: ScalarLike = ..., score_threshold: ScalarLike = ...) -> Call:
        """Suppress among the first `valid_count` boxes of each batch, as after `get_valid_counts`.

        With `return_indices` it gives the `indices` of the kept boxes and their number; otherwise
        the boxes by falling score, with -1 in the place of those suppressed, or after the others
        if `invalid_to_bottom`. A positive `soft_nms_sigma` also lowers the scores of boxes that
        overlap less, drops them at `score_threshold`, and always gives the boxes first."""
    @staticmethod
    def roi_align(data: TensorLike, rois: TensorLike, pooled_size: Size | Sequence[Size], spatial_scale: ScalarLike, sample_ratio: Size = -1, aligned: bool | Expr = False, layout: str = 'NCHW', mode: Literal['avg', 'max'] = 'avg') -> Call:
        """Pool bilinear samples: `sample_ratio` along each side of a bin, or about one a pixel.

        A region is at least one pixel wide and high, unless `aligned`. Pixels' centres are at whole
        coordinates either way: for PyTorch's `aligned`, also subtract `0.5 / spatial_scale`."""
    @staticmethod
    def roi_pool(data: TensorLike, rois: TensorLike, pooled_size: Size | Sequence[Size], spatial_scale: ScalarLike, layout: str = 'NCHW') -> Call:
        """The greatest pixel of each bin, or 0 if it has none. Regions are rounded to pixels."""
class vm:
    @staticmethod
    def alloc_storage(shape: ShapeLike, runtime_device_index: ScalarLike, dtype: Value, storage_scope: Value = 'global') -> Call:
        """New memory for `shape` elements of `dtype`."""
    @staticmethod
    def alloc_tensor(storage: TensorLike, offset: ScalarLike, shape: ShapeLike, dtype: Value, runtime_device_ind: ScalarLike = 0) -> Call:
        """A tensor that starts `offset` bytes into `storage`."""
    @staticmethod
    def call_tir_dyn(func: Value, args: Value) -> Call:
        """Call a prim_func on `args`, whose last field is a shape that is unpacked into scalars."""
    @staticmethod
    def kill_object(obj: Value) -> Call:
        """Release the register that holds `obj`."""
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike) -> Call:
    """`x1` where `condition` holds and `x2` elsewhere; all three broadcast."""
def wrap_param(data: TensorLike, dtype: str = 'float32') -> Call:
    """Mark a tensor as a model's parameter, to be held as `dtype`. It computes `R.astype`."""
def zeros(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of zeros."""
def zeros_like(x: TensorLike, dtype: str | None = None) -> Call:
    """A tensor of zeros with the shape of `x`, and its dtype unless one is given."""
__all__ = ['abs',
    'acos',
    'acosh',
    'add',
    'arange',
    'argmax',
    'argmin',
    'argsort',
    'asin',
    'asinh',
    'assert_op',
    'astype',
    'atan',
    'atan2',
    'atanh',
    'bitwise_and',
    'bitwise_not',
    'bitwise_or',
    'bitwise_xor',
    'broadcast_to',
    'bucketize',
    'builtin',
    'call_builtin_with_ctx',
    'call_py_func',
    'ceil',
    'clip',
    'collapse_sum_like',
    'collapse_sum_to',
    'concat',
    'copysign',
    'cos',
    'cosh',
    'cummax',
    'cummin',
    'cumprod',
    'cumsum',
    'dequantize',
    'dft',
    'divide',
    'dynamic_strided_slice',
    'einsum',
    'equal',
    'erf',
    'erfc',
    'ewise_fma',
    'exp',
    'expand_dims',
    'eye',
    'eye_like',
    'flatten',
    'flip',
    'floor',
    'floor_divide',
    'floor_mod',
    'full',
    'full_like',
    'gather_elements',
    'gather_nd',
    'grad',
    'greater',
    'greater_equal',
    'hamming_window',
    'hint_on_device',
    'hypot',
    'image',
    'index_put',
    'index_tensor',
    'inspect',
    'invoke_closure',
    'invoke_pure_closure',
    'isfinite',
    'isinf',
    'isnan',
    'layout_transform',
    'left_shift',
    'less',
    'less_equal',
    'lgamma',
    'linear',
    'log',
    'log10',
    'log2',
    'log_add_exp',
    'log_cumsum_exp',
    'logical_and',
    'logical_not',
    'logical_or',
    'logical_xor',
    'make_closure',
    'masked_fill',
    'matmul',
    'max',
    'maximum',
    'mean',
    'median',
    'memory',
    'meshgrid',
    'min',
    'minimum',
    'mod',
    'multinomial_from_uniform',
    'multiply',
    'negative',
    'nextafter',
    'nn',
    'nonzero',
    'not_equal',
    'null_value',
    'omitted_constant',
    'one_hot',
    'ones',
    'ones_like',
    'outer',
    'permute_dims',
    'power',
    'print',
    'prod',
    'quantization_scale',
    'quantize',
    'quantized_matmul',
    'repeat',
    'reshape',
    'reverse_sequence',
    'right_shift',
    'round',
    'rsqrt',
    'scatter_elements',
    'scatter_nd',
    'shape_of',
    'shape_to_tensor',
    'sigmoid',
    'sign',
    'sin',
    'sinh',
    'size',
    'slice_scatter',
    'sort',
    'split',
    'sqrt',
    'square',
    'squeeze',
    'stack',
    'std',
    'strided_slice',
    'subtract',
    'sum',
    'take',
    'tan',
    'tanh',
    'tensor_to_shape',
    'tile',
    'to_vdevice',
    'topk',
    'tril',
    'triu',
    'trunc',
    'unique',
    'variance',
    'vision',
    'vm',
    'where',
    'wrap_param',
    'zeros',
    'zeros_like']
