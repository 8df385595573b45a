"""Chooses the recipe for each tensor of a call, from the op's meaning: domains, valid indices and saved tensors.

Correctness cases, the suite's timed shapes and a user's own all pass through here. `values` describes the recipes.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from harness.errors import InputError
from harness.ops.calls import Call, encode_call, torch_name
from harness.ops.schema import Op
from harness.suite.cases import Case, Layout, contiguous_strides, is_float, layouts, numel
from harness.suite.fused.recipes import add_fused
from harness.suite.index import load_suite
from harness.suite.positions import POSITION_PARAMS, Recipe, add_positions, integers
from harness.suite.saved import add_saved


def normal(mean: float = 0, scale: float = 1) -> Recipe:
    return {"draw": "normal", "mean": mean, "scale": scale}


def uniform(low: float, high: float, **more: Any) -> Recipe:
    return {"draw": "uniform", "low": low, "high": high, **more}


POSITIVE = uniform(0.05, 8)
NONZERO = uniform(0.25, 4, signed=True)
PROBABILITY = uniform(0.02, 0.98)
FEW = integers(-2, 3)  # so that equal elements and zeros are common
LOSS_SCALE = uniform(1024, 4096)  # as in float16 training, where the gradient of a mean would otherwise underflow
MEAN = 1  # a loss's `reduction`
# A strict recipe is one that edge cases may not leave: outside it, eager asserts or its answer is undefined.
STRICT = {"strict": True}


def _each(stems: str, **recipes: Recipe) -> dict[tuple[str, str], Recipe]:
    return {(stem, param): recipe for stem in stems.split() for param, recipe in recipes.items()}


DOMAINS = {
    **_each("log log2 log10 sqrt rsqrt lgamma digamma polygamma entr bessel_y0 bessel_y1", self=POSITIVE),
    **_each("modified_bessel_k0 modified_bessel_k1", self=POSITIVE),
    **_each("scaled_modified_bessel_k0 scaled_modified_bessel_k1", x=POSITIVE),
    **_each("acos asin atanh erfinv", self=uniform(-0.95, 0.95)),
    **_each("acosh", self=uniform(1.05, 8)),
    **_each("log1p", self=uniform(-0.9, 4)),
    **_each("mvlgamma", self=uniform(3, 10) | STRICT),
    **_each("logit logit_backward ndtri", self=PROBABILITY),
    **_each("affine_grid_generator", theta=NONZERO | STRICT),  # a zero would leave only the grid's own rounding
    **_each("reciprocal", self=NONZERO),
    **_each("div remainder fmod floor_divide", other=NONZERO),
    **_each("addcdiv", tensor2=NONZERO),
    **_each("xlogy xlog1py", other=POSITIVE),
    **_each("igamma igammac", self=uniform(0.2, 8), other=uniform(0.2, 8)),
    **_each("zeta", self=uniform(1.2, 6) | STRICT, other=uniform(0.5, 5) | STRICT),
    **_each("ldexp", other=integers(-4, 5)),
    **_each("lerp", weight=uniform(-0.5, 1.5), weights=uniform(-0.5, 1.5)),
    **_each("eq ne heaviside logical_and logical_or logical_xor logical_not", self=FEW, other=FEW),
    **_each("count_nonzero nonzero nonzero_static _unique _unique2 unique_consecutive", self=FEW),
    **_each("unique_dim unique_dim_consecutive", self=integers(0, 2)),
    **_each("isin", elements=integers(-9, 10), test_elements=integers(-9, 10)),
    **_each("searchsorted", sorted_sequence=normal() | {"sorted": True} | STRICT),
    **_each("bucketize", boundaries=normal() | {"sorted": True} | STRICT),
    **_each("round ceil floor trunc frac hardtanh hardtanh_backward hardswish hardswish_backward", self=normal(0, 4)),
    **_each("hardsigmoid hardsigmoid_backward", self=normal(0, 3)),
    **_each(
        "binary_cross_entropy binary_cross_entropy_backward", self=PROBABILITY | STRICT, target=PROBABILITY | STRICT
    ),
    **_each("binary_cross_entropy_with_logits", target=PROBABILITY | STRICT, pos_weight=uniform(0.5, 2) | STRICT),
    **_each("soft_margin_loss soft_margin_loss_backward", target=integers(1, 2) | {"signed": True} | STRICT),
    **_each(
        "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward", weight=uniform(0.2, 2) | STRICT
    ),
    **_each("grid_sampler_2d grid_sampler_2d_backward", grid=uniform(-1.2, 1.2) | STRICT),
    **_each("grid_sampler_3d grid_sampler_3d_backward", grid=uniform(-1.2, 1.2) | STRICT),
    **_each("_ctc_loss _ctc_loss_backward", log_probs=uniform(-5, -0.1) | STRICT),
    **_each("linalg_inv_ex _linalg_det _linalg_slogdet _linalg_solve_ex triangular_solve", A={"draw": "dominant"}),
    **_each("linalg_solve_triangular cholesky_inverse", self={"draw": "dominant"}),
    **_each("cholesky_solve", input2={"draw": "dominant"}),
    **_each("linalg_cholesky_ex", self={"draw": "dominant", "definite": True}),
    **_each("linalg_matrix_exp", self=uniform(-0.1, 0.1) | STRICT),
}
INTEGER_DOMAINS = {
    **_each("div remainder fmod floor_divide", other=integers(1, 12) | {"signed": True} | STRICT),
    **_each("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift", other=integers(0, 7) | STRICT),
    **_each("pow", self=integers(-5, 6) | STRICT, exponent=integers(0, 5) | STRICT),
    **_each("lcm", self=integers(-11, 12) | STRICT, other=integers(-11, 12) | STRICT),
    **_each("ldexp", other=integers(0, 3) | STRICT),
    **_each("prod cumprod", self=integers(1, 3) | {"signed": True} | STRICT),
    **_each("bincount", self=integers(0, 30) | STRICT),
    **_each("searchsorted", sorted_sequence=integers(-20, 21) | {"sorted": True} | STRICT),
    **_each("bucketize", boundaries=integers(-20, 21) | {"sorted": True} | STRICT),
}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "vdot", "_addmm_activation"}
LONG_SUMS = {
    *("sum", "nansum", "cumsum", "convolution", "convolution_backward", "embedding_dense_backward"),
    *(
        "native_layer_norm_backward",
        "native_batch_norm_backward",
        "native_group_norm_backward",
        "_fused_rms_norm_backward",
    ),
    *("index_add", "scatter_add", "index_put", "_prelu_kernel_backward", "_log_softmax_backward_data"),
}


def case_from_shape(op: str, call: Call, models: Iterable[str] = ()) -> Case:
    """A timed case for a call whose tensors need no values. Raises InputError where valid ones cannot be drawn."""
    if op not in load_suite().ops:
        raise InputError(f"{op} is not in the suite")
    return timed_case(load_suite().ops[op], call, models)


def timed_case(op: Op, call: Call, models: Iterable[str] = ()) -> Case:
    try:
        if op.stem in COMPARISONS and isinstance(call.args[1], float) and call.args[0].is_floating_point():
            # Eager rounds the bound to the tensor's dtype. This way it does not matter whether a kernel does.
            bound = torch.tensor(call.args[1], dtype=call.args[0].dtype).item()
            call = Call([call.args[0], bound, *call.args[2:]], call.kwargs)
        case = Case("timed", op.name, "large", **encode_call(call, layout_of), models=tuple(models))
        return with_recipes(op, case, timed=True)
    except (TypeError, KeyError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"the arguments do not fit {op.signature}") from error


def layout_of(tensor: torch.Tensor) -> Layout:
    layout: Layout = {"shape": list(tensor.shape), "dtype": torch_name(tensor.dtype)}
    if not tensor.is_contiguous():
        layout["stride"] = list(tensor.stride())
    if tensor.storage_offset() and tensor.numel():
        layout["offset"] = tensor.storage_offset()
    return layout


def copy_of(case: Case) -> Case:
    """A case that shares nothing with the original, for changing in place."""
    args, kwargs, forward = json.loads(json.dumps([case.args, case.kwargs, case.forward]))
    return replace(case, args=args, kwargs=kwargs, forward=forward)


def with_recipes(op: Op, case: Case, timed: bool = False) -> Case:
    case = copy_of(case)
    arguments = op.defaults | op.named(case.args, case.kwargs)
    forward = add_saved(op, arguments, case.layouts())
    add_positions(op, arguments, timed)
    add_fused(op, arguments, timed)
    for name, value in arguments.items():
        for layout in layouts(value):
            if layout.get("stride") == contiguous_strides(layout["shape"]):
                del layout["stride"]
            if "values" not in layout:
                layout["values"] = _recipe(op, name, layout, arguments)
    for layout in layouts(forward["args"] if forward else []):
        layout.setdefault("values", normal(0, 2))
    case = replace(case, forward=forward)
    if timed:
        _vary(op, case, arguments)
    return case


def _recipe(op: Op, name: str, layout: Layout, arguments: dict[str, Any]) -> Recipe:
    if op.stem in ("all", "any"):
        # About half of the rows hold an element that decides them.
        usual, rare = (1, 0) if op.stem == "all" else (0, 1)
        return integers(usual, usual + 1) | {"stray": rare, "chance": 0.7 / max(2, _reduced(layout, arguments))}
    if is_float(layout):
        return dict(_float_recipe(op, name, layout, arguments))
    if name in POSITION_PARAMS:
        raise InputError(f"there is no recipe for valid values of {name}")
    recipe = INTEGER_DOMAINS.get((op.stem, name)) or _whole_numbers(_float_recipe(op, name, layout, arguments))
    if layout["dtype"] == "bool":
        return recipe | {"low": int(recipe["low"] == 1 and "strict" in recipe), "high": 2, "signed": False}
    if layout["dtype"] == "uint8":
        return recipe | {"low": max(recipe["low"], 0), "high": max(recipe["high"], 2), "signed": False}
    return dict(recipe)


def _float_recipe(op: Op, name: str, layout: Layout, arguments: dict[str, Any]) -> Recipe:
    other, exponent = arguments.get("other"), arguments.get("exponent")
    if is_float(layout) and _becomes_integer(op, name, arguments):
        return uniform(0 if "uint8" in json.dumps(arguments) else -100, 100) | STRICT
    if op.stem in COMPARISONS and isinstance(other, int | float) and abs(other) <= 100:
        if op.stem not in ("eq", "ne"):
            return normal(other, 1)
        if other % 1 and is_float(layout):
            return FEW | {"step": other}
        return integers(round(other) - 2, round(other) + 3)
    if op.stem == "pow" and name == "self":
        return NONZERO if isinstance(exponent, int | float) and exponent % 1 == 0 else uniform(0.1, 4)
    if op.stem in ("prod", "cumprod") or arguments.get("reduce") in ("prod", "multiply"):
        spread = min(0.5, max(numel(layout), 1) ** -0.5)
        return uniform(1 - spread, 1 + spread, signed=True)
    if "polynomial" in op.stem:
        return integers(0, 8) | STRICT if name == "n" else uniform(0 if "shifted" in op.stem else -1, 1) | STRICT
    if name == "running_var":
        return uniform(0.5, 2) | STRICT
    return DOMAINS.get((op.stem, name)) or normal()


def _becomes_integer(op: Op, name: str, arguments: dict[str, Any]) -> bool:
    if op.stem == "copy" and name == "src":
        return any("int" in layout["dtype"] for layout in layouts(arguments["self"]))
    return "int" in (arguments.get("dtype") or {}).get("dtype", "")


def _whole_numbers(recipe: Recipe) -> Recipe:
    """The integers in a float recipe's domain."""
    if recipe["draw"] == "integers":
        return recipe
    if recipe["draw"] == "normal":
        middle, reach = round(recipe["mean"]), 3 if recipe["mean"] else 20
        return integers(middle - reach, middle + reach + 1)
    if recipe["draw"] != "uniform":
        raise InputError("the op takes no integers")
    low, high = math.ceil(recipe["low"]), math.floor(recipe["high"]) + 1
    kept = {key: recipe[key] for key in ("signed", "strict") if key in recipe}
    return (integers(low, high) if high - low > 1 else integers(-1, 3)) | kept


def _reduced(layout: Layout, arguments: dict[str, Any]) -> int:
    """How many elements a reduction takes for each of its results."""
    dims = arguments.get("dim")
    if dims is None or dims == [] or not layout["shape"]:
        return numel(layout)
    return int(math.prod(layout["shape"][dim] for dim in ([dims] if isinstance(dims, int) else dims)))


def _vary(op: Op, case: Case, arguments: dict[str, Any]) -> None:
    """Give each round of timed calls a mean and a scale of its own, small enough that no sum overflows float16."""
    wanted = case.layouts()
    if op.backward and arguments.get("reduction") == MEAN and wanted[0]["dtype"] == "float16":
        wanted[0]["values"] = dict(LOSS_SCALE)
    terms, factors = 1, 1
    if op.stem in PRODUCTS:
        terms, factors = wanted[-2]["shape"][-1], 2
    elif op.stem == "convolution":
        terms, factors = (
            numel(wanted[1]) // min(wanted[1]["shape"][:2] if arguments["transposed"] else wanted[1]["shape"][:1]),
            2,
        )
    elif op.stem in LONG_SUMS and op.backward:
        terms, factors = numel(wanted[0]) // max(1, min(wanted[0]["shape"][1:2] + wanted[0]["shape"][-1:])), 2
    elif op.stem in LONG_SUMS:
        terms = _reduced(wanted[0], arguments)
    for layout in [*wanted, *layouts(case.forward["args"] if case.forward else [])]:
        recipe = layout["values"]
        if recipe["draw"] == "normal":
            recipe["vary"] = 1.5  # the largest mean, in spreads
            if layout["dtype"] == "float16" and terms > 1:
                recipe["scale"] = round(min(recipe["scale"], (2**12 / math.sqrt(terms)) ** (1 / factors)), 4)
                recipe["vary"] = float(f"{min(1.5, (2**14 / terms) ** (1 / factors) / recipe['scale']):.2g}")
        # Where a grid points decides how long eager takes, so a grid that varied would look like a disturbance.
        elif recipe["draw"] == "uniform" and not recipe.get("signed") and "grid_sampler" not in op.stem:
            recipe["vary"] = True
