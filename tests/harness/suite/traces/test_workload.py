from harness.suite.traces import workload
from harness.suite.traces.workload import cases_from_trace, unusable

TRACE = """
Operator: aten.add.Tensor
cnt: 1, ((T([64, 8], f16), T([8], f16)), {})
cnt: 1, ((T([32, 8], f16), T([32, 8], f16)), {})
cnt: 1, ((T([4], i64), 1), {})
Operator: aten.add_.Tensor
cnt: 1, ((T([32, 8], f16), T([32, 8], f16)), {})
Operator: aten.sum.SymInt
cnt: 1, ((T([64, 8], f16), [0], True), {})
"""


def described(op, track, text=TRACE):
    return [case.describe() for case in cases_from_trace(text, op, track)]


def test_calls_are_merged_recast_and_ordered_by_cost():
    assert described("add.Tensor", "bf16") == ["bf16[32, 8], bf16[32, 8]", "bf16[64, 8], bf16[8]"]
    assert described("add.Tensor", "int") == ["int64[4], 1"]
    assert described("relu.default", "bf16") == []


def test_variants_and_renamed_overloads_get_their_shapes():
    assert described("add_.Tensor", "f32") == ["f32[32, 8], f32[32, 8]", "f32[64, 8], f32[8]"]
    assert described("add.out", "f32")[1] == "f32[64, 8], f32[8], out=f32[64, 8]"
    assert described("sum.dim_IntList", "f16") == ["f16[64, 8], [0], True"]


def test_only_the_costliest_shapes_are_timed():
    text = "Operator: aten.relu.default\n" + "".join(f"cnt: 1, ((T([{n}], f32),), {{}})\n" for n in range(1, 99))
    assert described("relu.default", "f32", text) == [f"f32[{98 - n}]" for n in range(workload.MOST_SHAPES)]


def test_each_op_that_cannot_be_used_is_named_with_its_reason():
    calls = {
        "c10d.allreduce_.default": ("T([4], f32),", "not an ATen op"),
        "aten.no_such.default": ("T([4], f32),", "no such op"),
        "aten.view.default": ("T([4], f32), [2, 2]", "only makes a view"),
        "aten.native_dropout.default": ("T([4], f32), 0.1, True", "random"),
        "aten.mm.default": ("T([2, 3], f32), T([2, 3], f32)", "dim"),
        "aten.relu.default": ("T([100000, 100000], f32),", "at most 1 GB"),
        "aten.exp.default": ("T([4], f64),", "dtype"),
        "aten.neg.default": ("T([0], f32),", "empty"),
        "aten.abs.default": ("", "allocates"),
    }
    reasons = unusable(
        TRACE + "".join(f"Operator: {op}\ncnt: 1, (({args}), {{}})\n" for op, (args, _) in calls.items())
    )
    assert len(reasons) == len(calls)
    for op, (_, cause) in calls.items():
        assert cause in reasons[op.removeprefix("aten.").replace("c10d.", "c10d::")]
