"""Unmodified Hugging Face models under `enable`, beside eager and torch.compile in the same run. Needs a GPU.

python benchmarks/model.py RUN.zip [--compile SECONDS] [--profile] [--only gpt2]

Each workload has a process of its own. torch.compile works on them side by side, and then they are timed one at a
time. The ways take turns on the same inputs. For three, a second process shows how soon it is at full speed from what
the first has learnt. Nothing learnt before the run is used, but Triton's cache is filled first, side by side.
"""

import argparse
import gc
import multiprocessing
import os
import random
import re
import signal
import statistics
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import torch
import transformers as hf
import triton

import harness
from harness.compat import router
from harness.dispatch import lessons

LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8, "vocab_size": 128256}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "use_cache": False}
QWEN = LLAMA | {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16}
MODELS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig()),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig()),
    "swin": lambda: hf.SwinForImageClassification(hf.SwinConfig()),
    "qwen3": lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**QWEN)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**LLAMA)),
}
# A model, what a step does, and the shape of its input.
STEADY = [
    ("gpt2", "train", (8, 1024)),
    ("swin", "train", (96, 3, 224, 224)),
    ("qwen3", "train", (2, 2048)),
    ("llama", "train", (2, 2048)),
    ("bert", "train", (32, 512)),
    ("vit", "train", (96, 3, 224, 224)),
    ("llama", "prefill", (1, 8192)),
    ("gpt2", "train", (1, 64)),
]
CHANGING = [("gpt2", "generate", (1, 256)), ("bert", "mixed lengths", (32, 512)), ("gpt2", "schedule", (8, 1024))]
WAYS = "enable", "compile"
STARTED_AGAIN = STEADY[:3]
WARM_UP_STEPS, ROUNDS, NEW_TOKENS = 20, 10, 16
STEPS_AT_ONCE = 3  # of different models, which an H100's memory holds


class Workload:
    def __init__(self, name, task, shape):
        hf.logging.set_verbosity_error()
        warnings.filterwarnings("ignore", "torch.compile is in use")
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model = MODELS[name]().to(torch.bfloat16).eval()
            self.x = torch.randint(1000, shape) if len(shape) == 2 else torch.randn(shape, dtype=torch.bfloat16)
            self.labels = self.x if len(shape) == 2 else torch.randint(2, shape[:1])
        self.task, self.compiled = task, None
        self.optimiser = torch.optim.AdamW(self.model.parameters()) if task == "schedule" else None

    def step(self, number=0, model=None):
        """Gives the logits or the tokens."""
        model, x, labels = self.model if model is None else model, self.x, self.labels
        if self.task in ("generate", "mixed lengths"):
            x = labels = x[:, : random.Random(number).randint(x.shape[1] // 4, x.shape[1])].contiguous()
        if self.task == "generate":
            return model.generate(x, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, use_cache=True)
        if self.task == "prefill":
            with torch.no_grad():
                return model(x, logits_to_keep=1).logits
        self.model.zero_grad()
        out = model(x, labels=labels)
        out.loss.backward()
        if self.optimiser:
            self.optimiser.param_groups[0]["lr"] = 1e-6 / (1 + number)
            self.optimiser.step()
        return out.logits.detach()

    def seconds(self, number, repeats=1, model=None):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            self.step(number, model)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    def answers(self):
        logits = self.step()[..., :512].float()
        gradients = [one.grad.flatten()[:65536].float() for one in self.model.parameters() if one.grad is not None]
        return logits, torch.cat(gradients) if gradients else logits

    def release(self):
        self.model.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()


def enable(artifact, learnt):
    with mock.patch.object(lessons, "folder", lambda: Path(learnt)):
        return harness.enable(artifact)


def build(*workload):
    global work
    work = Workload(*workload)


def compile_model(seconds):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        work.step(model=(compiled := torch.compile(work.model)))
        work.compiled, failure = compiled, ""
    except (Exception, KeyboardInterrupt) as error:
        failure = repr(error)[:200]
    signal.alarm(0)
    work.release()
    return failure


def fill_triton_cache(artifact):
    with tempfile.TemporaryDirectory() as forgotten:
        kernels = enable(artifact, forgotten)
        with kernels, kernels.learning(), suppress(torch.OutOfMemoryError):
            work.step()
    work.release()


def measure(artifact, learnt, profile):
    torch.cuda.reset_peak_memory_stats()
    steady, expected = work.task in ("train", "prefill"), work.answers()
    eager_peak = torch.cuda.max_memory_allocated()
    with enable(artifact, learnt) as kernels:
        for number in range(WARM_UP_STEPS):
            work.step(number)
        served = kernels.served
        errors = [float((a - b).norm() / b.norm()) for a, b in zip(work.answers(), expected, strict=True)]
        served, warm_s = kernels.served - served, kernels.learning_seconds
    ways = {"eager": (nullcontext(), None), "enable": (kernels, None)}
    ways |= {"compile": (nullcontext(), work.compiled)} if work.compiled is not None else {}
    taken = {name: [] for name in ways}
    for number in range(WARM_UP_STEPS, WARM_UP_STEPS + ROUNDS):
        if not steady:
            work.step(number)  # so that no way pays for cuDNN's first sight of a shape
        for name in list(ways)[:: 1 if number % 2 else -1]:
            with ways[name][0]:
                taken[name].append(work.seconds(number, 2 if steady else 1, ways[name][1]) * 1e3)
    # Where work changes, a trial may fall in any step, and a median would hide it.
    found = {name: (statistics.median if steady else statistics.fmean)(times) for name, times in taken.items()}
    found |= {"errors": errors, "served": served, "learning_s": warm_s, "later_s": kernels.learning_seconds - warm_s}
    found["details"] = details(kernels) if profile else ""
    if found.get("compile", 0) > found["eager"]:
        found["details"] += "\n".join(["", "  torch.compile is slower than eager:", *longest_kernels(work.compiled)])
    found["peak_gb"] = [eager_peak / 1e9, torch.cuda.max_memory_allocated() / 1e9]
    work.release()
    return found


def longest_kernels(model=None):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work.seconds(0, model=model)
    events = sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)[:22]
    return [f"  {event.device_time_total:8.0f} us {event.count:5} x {event.key[:200]}" for event in events]


def details(kernels):
    with kernels:
        lines = longest_kernels()
    lines += [
        f"  {use.op}: {use.served} served, {use.passed} passed. {use.remarks}"
        for use in kernels.report()
        if use.served or use.passed
    ]
    return "\n".join(lines)


def start_again(artifact, learnt):
    """The seconds that enabling and the first step take beyond a later step; and the calls served in the second."""
    work.seconds(0)  # PyTorch's own start-up
    start = time.perf_counter()
    with enable(artifact, learnt) as kernels:
        work.seconds(0)
        first_s, served = time.perf_counter() - start, kernels.served
        return first_s - work.seconds(0), kernels.served - served


def show(title, found, steady):
    ways = [f"{way} {found[way]:.1f} ms ({found['eager'] / found[way]:.3f}x)" for way in WAYS if way in found]
    print(f"{title}: eager {found['eager']:.1f} ms,", ", ".join(ways))
    print(
        "  {served} calls served in a step; trials took {learning_s:.1f} s, and {later_s:.1f} s while timed".format(
            **found
        )
    )
    if steady:
        print("  logits differ from eager's by {:.0e}, and gradients by {:.0e}".format(*found["errors"]))
        print("  peak memory {:.1f} GB in eager, and {:.1f} GB with trials".format(*found["peak_gb"]))
    print(found["details"], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact")
    parser.add_argument("--compile", type=int, metavar="SECONDS", help="also time torch.compile, if it takes no longer")
    parser.add_argument("--profile", action="store_true", help="show where the time goes under enable")
    parser.add_argument("--only", default="", help="the workloads whose name matches this pattern")
    options = parser.parse_args()
    # Otherwise torch.compile moves this cache, and a second process would not find what the first has compiled.
    os.environ.setdefault("TRITON_CACHE_DIR", triton.knobs.cache.dir)
    every = {
        f"{name} {task} {'x'.join(map(str, shape))}": (name, task, shape) for name, task, shape in STEADY + CHANGING
    }
    chosen = {title: workload for title, workload in every.items() if re.search(options.only, title)}
    steady = [title for title in chosen if chosen[title] in STEADY]

    def process(title):
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), build, chosen[title])

    first = {title: process(title) for title in chosen}
    second = {title: process(title) for title in chosen if chosen[title] in STARTED_AGAIN}
    started = [pool.submit(int) for pool in (*first.values(), *second.values())]
    compiling = {title: first[title].submit(compile_model, options.compile) for title in steady if options.compile}
    router.library()
    wait(started)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {hf.__version__}, bf16")
    for title, job in compiling.items():
        if failure := job.result():
            print(f"torch.compile did not finish {title}: {failure}")
    with ThreadPoolExecutor(STEPS_AT_ONCE) as turns:
        for title in steady:
            turns.submit(lambda pool: pool.submit(fill_triton_cache, options.artifact).result(), first[title])

    found = {}
    for title in chosen:
        with tempfile.TemporaryDirectory() as learnt:
            try:
                found[title] = first[title].submit(measure, options.artifact, learnt, options.profile).result()
                show(title, found[title], title in steady)
                if title in second:
                    extra_s, served = second[title].submit(start_again, options.artifact, learnt).result()
                    print(f"  a second process took {extra_s:.1f} s more to start, and served {served} calls a step")
            except Exception:
                print(f"{title} failed:\n{traceback.format_exc()}", flush=True)
        for pools in (first, second):
            if title in pools:
                pools[title].shutdown(wait=False)
    for way in WAYS:
        if values := [found[title]["eager"] / found[title][way] for title in steady if way in found.get(title, ())]:
            print(f"{way}: geomean {statistics.geometric_mean(values):.3f}x over {len(values)} steady workloads")


if __name__ == "__main__":
    main()
