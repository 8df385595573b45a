"""Cases that eager accepts, but that have no one right answer. Most were found by `opboard selfcheck` on a GPU."""

import math
import re
from typing import Any

from harness.ops.calls import leaves
from harness.ops.layout import ITEM_SIZE
from harness.ops.schema import Op
from harness.suite.cases import Case, Layout, is_float, numel
from harness.suite.recipes import MEAN, PRODUCTS

SHORTEST_ROW = 8
INTEGERS_ON_CPU_ONLY = r"convolution|.*_pool.*|embedding_dense_backward|native_dropout_backward"


def why_unfair(op: Op, case: Case) -> str | None:
    arguments, tensors = op.defaults | op.named(case.args, case.kwargs), case.layouts()
    empty, integers = 0 in map(numel, tensors), not any(map(is_float, tensors))
    if not tensors:
        return "a call on numbers alone names no device"
    if _normalised_row(op, arguments) < SHORTEST_ROW:
        return "the variance of so few elements is mostly rounding"
    if integers and empty and (op.stem in PRODUCTS or re.fullmatch(INTEGERS_ON_CPU_ONLY, op.stem)):
        return "a GPU takes only these integer cases, and they prove nothing"
    if integers and arguments.get("reduce") == "mean" and case.kind in ("special", "scale"):
        return "the sum may wrap before it is divided, or not"
    narrow = tensors[0]["dtype"] not in ("int64", "int32")
    if integers and arguments.get("reduce") == "mean" and narrow and numel(tensors[1]) > 100:
        return "the count of terms may wrap too"
    if reason := _why_values_unfair(op, tensors):
        return reason
    if empty and op.stem == "_addmm_activation":
        return "eager on a CPU forgets the activation"
    if empty and op.stem == "addmv" and tensors[0]["shape"] != tensors[1]["shape"][:1]:
        return "eager forgets to broadcast the addend"
    if "upsample" in op.stem and not _scales_fit(arguments):
        return "the scales contradict the sizes, and devices settle that differently"
    if op.stem == "avg_pool2d_backward" and any(arguments["padding"]) and _channels_last(arguments["self"]["tensor"]):
        return "eager on a GPU ignores the padding of a channels-last tensor"
    if op.stem in ("_grouped_mm", "_scaled_mm") and any(_offset_bytes(layout) % 16 for layout in tensors):
        return "PyTorch takes only matrices that begin at a multiple of 16 bytes"
    if op.stem == "native_group_norm" and "stride" in tensors[0]:
        return "eager on a GPU takes only contiguous tensors"
    if op.stem == "aminmax" and arguments["keepdim"] and arguments["dim"] is None and tensors[0]["shape"]:
        return "eager on a GPU keeps no dimensions when it reduces all of them"
    if op.stem == "smooth_l1_loss_backward" and arguments["beta"] == 0:
        return "where input and target happen to be equal, the slope is NaN on a GPU and a number on a CPU"
    if op.stem == "nll_loss_forward" and arguments["reduction"] == MEAN and arguments["ignore_index"] >= 0:
        return None if tensors[1]["shape"] else "the mean of one ignored target is NaN on a CPU and 0 on a GPU"
    if op.stem == "pow" and -math.inf in tensors[0]["values"].get("mix", ()):
        roots = any(exponent in (0.5, -0.5) for exponent in leaves(arguments["exponent"]))
        return "the root of minus infinity is NaN by sqrt and infinite by pow" if roots else None
    return None


def _why_values_unfair(op: Op, tensors: list[Layout]) -> str | None:
    def listed(layout: Layout) -> set[str]:
        recipe = layout["values"]
        return set(map(str, [*recipe.get("mix", ()), *recipe.get("of", ()), *(it[2] for it in recipe.get("runs", ()))]))

    if op.functional == "_foreach_max.default" and "runs" in tensors[0]["values"] and "-inf" in listed(tensors[0]):
        return "eager on a GPU gives the lowest finite number as the maximum of -inf"
    if op.stem == "logit_backward" and "-0.0" in listed(tensors[1]):
        return "the slope at -0 is inf or -inf, by eager's loop"
    return None


def _normalised_row(op: Op, arguments: dict[str, Any]) -> float:
    """How many elements share one mean and variance; infinite for other ops."""
    if "normalized_shape" in arguments:
        return int(math.prod(arguments["normalized_shape"]))
    if "group" in arguments:
        return float(arguments["C"] * arguments["HxW"] / arguments["group"])
    if "batch_norm" in op.stem and (arguments.get("training") or arguments.get("train")):
        source = arguments["input"]["tensor"]
        return float(numel(source) / max(source["shape"][1], 1))
    return math.inf


def _scales_fit(arguments: dict[str, Any]) -> bool:
    scales = [value for name, value in arguments.items() if name.startswith("scales")]
    sizes = (arguments.get("input_size") or arguments["self"]["tensor"]["shape"])[2:]
    resized = zip(sizes, scales, arguments["output_size"], strict=False)
    # Where a size stays as it is, some of eager's kernels copy and others still apply the scale.
    return all(scale in (None, 1) or int(size * scale) == new != size for size, scale, new in resized)


def _offset_bytes(layout: dict[str, Any]) -> int:
    return int(layout.get("offset", 0) * ITEM_SIZE[layout["dtype"]])


def _channels_last(layout: dict[str, Any]) -> bool:
    return "stride" in layout and len(layout["shape"]) == 4 and layout["stride"][1] <= layout["stride"][3]
