"""Which part of the rule applies to which op. Ops are named by their stem, so every overload and variant is covered."""

from typing import Any

import torch

from harness.ops.calls import overload
from harness.ops.schema import Op

WORKING_ERROR = 2.0**-15  # what honest float32 arithmetic may lose, in any order
TINY = 2.0**-110  # a float32 intermediate that underflowed, times a moderate factor
TINY_F16 = 2.0**-23
FLOOR = 2.0**-19
FLOORED = {"tanh", "gelu", "_log_softmax"}  # their usual formulas cancel near zero

ROUNDING = {"ceil", "floor", "round", "trunc", "frac", "frexp", "nextafter"}
SIGN = {"abs", "neg", "sign", "sgn", "copysign", "heaviside"}
SELECTION = {
    *("relu", "threshold", "threshold_backward", "hardtanh", "hardtanh_backward", "hardshrink", "hardshrink_backward"),
    *("softshrink_backward", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", "fmax", "fmin", "nan_to_num"),
    *("where", "masked_fill", "masked_select", "masked_scatter", "masked_scatter_backward", "max", "min", "amax"),
    *("amin", "aminmax", "median", "nanmedian", "kthvalue", "topk", "sort", "cummax", "cummin", "gather"),
    *("index", "_unsafe_index", "_unsafe_masked_index", "index_select", "index_copy", "index_fill", "take"),
    *("embedding", "max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"),
    *("adaptive_max_pool3d", "max_unpool2d", "max_unpool3d", "_unique", "_unique2", "unique_consecutive"),
    *("unique_dim", "unique_dim_consecutive", "tril", "triu"),
}
COPY = {
    *("clone", "copy", "_to_copy", "fill", "cat", "stack", "_chunk_cat", "flip", "roll", "rot90", "repeat", "im2col"),
    *("constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "block_diag", "diag_embed"),
    *("select_backward", "slice_backward", "diagonal_backward", "select_scatter", "slice_scatter", "diagonal_scatter"),
    *(f"{mode}_pad{n}d" for mode in ("reflection", "replication") for n in (1, 2, 3)),
    *(f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
}
EXACT = ROUNDING | SIGN | SELECTION | COPY
STEPS = {"remainder", "fmod", "floor_divide"}

# Eager on a GPU adds into these outputs with atomics, rounding to the output's dtype each time, in any order.
ATOMIC = {
    *("index_add", "index_reduce", "scatter", "scatter_add", "scatter_reduce", "put", "index_put"),
    *("_unsafe_index_put", "_index_put_impl", "grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward", "max_pool3d_with_indices_backward"),
    *(f"{mode}_pad{n}d_backward" for mode in ("reflection", "replication") for n in (1, 2, 3)),
    *(f"upsample_{mode}_backward" for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
    *("_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward"),
}

# Tensor cores add half-precision products 16 at a time and round towards 0, so their error grows with the sum's length.
PRODUCTS = {
    *("mm", "addmm", "_addmm_activation", "bmm", "baddbmm", "addbmm", "_grouped_mm", "mv", "addmv", "dot", "vdot"),
    *("convolution", "convolution_backward"),
}
TERMS_PER_NOISE = 8192  # so many terms add as much again to the room for cancellation

SCRATCH = {
    "log_sigmoid_forward": (1,),
    "_ctc_loss": (1,),
    "_embedding_bag": (1, 2, 3),
    "_embedding_bag_forward_only": (1, 2, 3),
    "_linalg_det": (1, 2),
    "_linalg_slogdet": (2, 3),
    "_linalg_solve_ex": (1, 2),
    "multilabel_margin_loss_forward": (1,),
    "_native_batch_norm_legit_no_training": (1, 2),
}
ONLY_IF_ASKED = {"return_inverse": 1, "return_counts": 2}
BATCH_NORMS = {"native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional"}
WIDE_STATISTICS = BATCH_NORMS | {"native_layer_norm"}
UNTAGGED_ELEMENTWISE = {
    *("_add_relu", "_prelu_kernel", "_to_copy", "floor_divide", "hardswish", "log_sigmoid_forward"),
    *(f"{name}_backward" for name in ("_prelu_kernel", "elu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh")),
    *(f"{name}_backward" for name in ("leaky_relu", "log_sigmoid", "mish", "softplus", "softshrink")),
}


def slope_floor(op: Op) -> float:
    """The error that an elementwise backward op may have in its slope, before the gradient multiplies it."""
    if op.stem == "gelu_backward":
        return FLOOR
    return TINY if op.backward and is_elementwise(op) else 0


def is_elementwise(op: Op) -> bool:
    return op.stem in UNTAGGED_ELEMENTWISE or torch.Tag.pointwise in overload(op.functional).tags


def is_exact(op: Op, arguments: dict[str, Any]) -> bool:
    if op.stem in ("scatter", "put", "index_put", "_unsafe_index_put", "_index_put_impl"):
        return not (arguments.get("reduce") or arguments.get("accumulate"))
    if op.stem in ("scatter_reduce", "index_reduce"):
        return arguments["reduce"] in ("amax", "amin")
    return op.stem in EXACT and "decimals" not in arguments


def is_step(op: Op, arguments: dict[str, Any]) -> bool:
    return op.stem in STEPS or arguments.get("rounding_mode") is not None or "decimals" in arguments


def unspecified_outputs(op: Op, arguments: dict[str, Any]) -> frozenset[int]:
    """Outputs that PyTorch uses as scratch, or that the call did not ask for."""
    found = set(SCRATCH.get(op.stem, ()))
    found |= {index for index, asked in enumerate(arguments.get("output_mask", ())) if not asked}
    found |= {index for flag, index in ONLY_IF_ASKED.items() if arguments.get(flag) is False}
    if op.stem in BATCH_NORMS and not arguments["training"]:
        found |= {1, 2}
    if op.stem in ("nll_loss_forward", "nll_loss2d_forward") and arguments["reduction"] == 0:
        found.add(1)
    return frozenset(found)
