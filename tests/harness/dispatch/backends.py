"""Backends whose kernels give 7 everywhere, so that a result shows who made it, and artifacts with made-up times."""

from harness.artifact import write_artifact
from harness.backend import folder_name, function_name, read_backend
from harness.results import Board
from tests.toy import toy_environment, toy_result, toy_run

SEVENS = "return torch.full_like(x, 7)"


def kernel(op, body=SEVENS, top=""):
    source = f"import torch\n{top}\ndef {function_name(op)}(x, *args, **kwargs):\n    {body}\n"
    return {f"{folder_name(op)}/{folder_name(op)}_implementation_v1.py": source}


def write(folder, files):
    for path, source in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(source)
    return folder


def measured(op, track="f32", verdict="verified", shapes=(), eager_us=1000):
    """`shapes` gives a speedup for each description of arguments."""
    result = toy_result(op, track, verdict, kernel=next(iter(kernel(op))))
    timings = [
        toy_result(op)
        .timings[0]
        .model_copy(
            update={
                "arguments": arguments,
                "eager_rounds_us": (100 + 10.0 * eager_us,) * 4,
                "eager_before_us": 100 + 10.0 * eager_us,
                "kernel_rounds_us": (100 + 10 * eager_us / speedup,) * 4,
            }
        )
        for arguments, speedup in dict(shapes).items()
    ]
    return result.model_copy(update={"call_timings": tuple(timings)})


def artifact(folder, results, files=None, device="cpu"):
    files = files or {path: source for result in results for path, source in kernel(result.op).items()}
    backend = read_backend(write(folder / "source", files))
    environment = toy_environment()
    if device == "cuda":
        import torch

        name = torch.cuda.get_device_name() if torch.cuda.is_available() else "Toy GPU"
        board = Board(**environment.board.model_dump() | {"device_type": "cuda", "device": name})
        environment = environment.model_copy(update={"board": board})
    (folder / "run.zip").write_bytes(write_artifact(toy_run(backend, results, environment), backend))
    return folder / "run.zip"


def ran(result):
    return bool((result == 7).all())


def uses(kernels):
    return {use.op: use for use in kernels.report()}
