"""Calls a kernel on the cases of one track, and reports what it observed."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import torch

from harness.ops.tensors import Form, storage_bytes
from harness.protocol.replies import Called
from harness.protocol.requests import CallOnCase
from harness.protocol.text import clip
from harness.referee.checking.cases import SharedAnswers
from harness.referee.checking.compiling import compile_ahead, forms_of
from harness.referee.checking.outputs import failure_of
from harness.referee.kernel_runner import KernelRunner
from harness.referee.process import Died
from harness.referee.verdict import ON_PURPOSE, CannotGoOn, Event, Observation, our_fault
from harness.results import NOT_RUN, CaseResult, Failure, Plan, Track
from harness.suite.answers import Answer, Unsupported
from harness.suite.cases import Case

EXPLAINED = 20  # failures a track that keep their arguments and traceback
SPARE_BYTES = 1 << 26  # so that an output of the wrong shape can be received, and called that
LAUNCH_SHARE = 0.2  # of the time limit, for one interpreted launch. A case is two calls, and gets two such shares.
OWN_CHECK = re.compile(r".*\n\s*(if .*: )?(raise|assert)\b")  # for a traceback's last frame


class TrackChecks(NamedTuple):
    cases: list[CaseResult]
    observations: list[Observation]
    notes: list[str]


class TrackCheck:
    def __init__(self, runner: KernelRunner, track: Track, plan: Plan, answers: SharedAnswers) -> None:
        self.runner, self.track, self.plan, self.answers = runner, track, plan, answers
        self.results: list[CaseResult] = []
        self.observations: list[Observation] = []
        self.only_raised = True
        self.left_out: Counter[str] = Counter()  # cases that need a GPU, by what they are

    def run(self, cases: list[Case]) -> TrackChecks:
        with ThreadPoolExecutor(1) as ahead:  # it works the answers out while the runner starts and compiles
            return self.check_all(cases, self.answers.begin(ahead, cases, self.runner.op.name, self.track, self.plan))

    def check_all(self, cases: list[Case], answers_to_come: deque[Future[list[Answer]]]) -> TrackChecks:
        pending = answered(cases, answers_to_come)
        try:
            own = [case for case in cases if case.op == self.runner.op.name]
            compile_ahead(self.runner, forms_of(own, self.answers.device))
            for case, answers in pending:
                self.check(case, answers)
            self.stop_if_unimplemented()
        except CannotGoOn as stop:
            self.observations.append(stop.observation)
        except Exception as error:  # caught here, so that what was observed before it still counts
            self.observations.append(our_fault(error))
        self.results += [CaseResult(id=case.id, kind=case.kind, failure=NOT_RUN) for case, _ in pending]
        notes = [f"Cases {what} need a GPU: {count} left out." for what, count in self.left_out.items()]
        return TrackChecks(self.results, self.observations, notes)

    def check(self, case: Case, answers: list[Answer]) -> None:
        try:
            if case.kind != "plain":
                self.stop_if_unimplemented()
            reply, data = self.call(case, answers)
        except Died as died:
            raise CannotGoOn(*self.fail(case, Failure(reason=clip(f"the runner {died}")), "crash")) from None
        except CannotGoOn:
            self.results.append(CaseResult(id=case.id, kind=case.kind, failure=NOT_RUN))
            raise
        failure = failure_of(reply, data, answers)
        if failure and (what := self.beyond_interpreter(case, reply, answers[0])):
            self.left_out[what] += 1
            return
        self.only_raised &= reply.raised is not None
        if failure:
            seen = self.fail(case, failure, "wrong_call")
            self.observations.append(seen._replace(out_of_memory=reply.cause == "out_of_memory"))
        else:
            self.results.append(CaseResult(id=case.id, kind=case.kind))

    def call(self, case: Case, answers: list[Answer]) -> tuple[Called, bytearray]:
        inputs = [storage_bytes(tensor).cpu().numpy().data for answer in answers for tensor in answer.call.tensors()]
        expected = sum(out.nbytes for answer in answers for out in answer.eager if isinstance(out, torch.Tensor))
        request = CallOnCase(
            op=answers[0].op,
            forms=tuple(Form.of(answer.call) for answer in answers),
            longest_launch_s=self.runner.space.limits.call_s * LAUNCH_SHARE if case.kind == "large" else None,
        )
        reply, data = self.runner.ask(request, Called, b"".join(inputs), 4 * expected + SPARE_BYTES)
        if reply.fallback:
            self.observations.append(Observation("fallback", reply.fallback))
        if reply.raised and reply.raised.cause == "needs_gpu":
            raise CannotGoOn("asked_for_gpu", reply.raised.message)
        if reply.interpreted and self.track == "bf16":
            raise CannotGoOn("asked_for_gpu", "Triton's interpreter cannot do bf16 arithmetic")
        return reply, data

    def beyond_interpreter(self, case: Case, reply: Called, answer: Answer) -> str | None:
        if not reply.interpreted:
            return None
        if case.kind == "large" and reply.cause == "too_slow":
            return "with too many programs for the interpreter"
        return "with bf16 arguments" if may_compute_in_bf16(answer, self.track) else None

    def stop_if_unimplemented(self) -> None:
        """A kernel that is named after a family need not implement each of its overloads."""
        first = self.results[0].failure if self.results else None
        only_wrong = all(seen.event == "wrong_call" for seen in self.observations)
        if self.runner.kernel.family and self.only_raised and first and only_wrong and not self.plan.case:
            declined = bool(OWN_CHECK.match(first.traceback.rpartition('File "')[2]))
            raise CannotGoOn("every_plain_case_raised", f"{ON_PURPOSE * declined}every plain case {first.reason}")

    def fail(self, case: Case, failure: Failure, event: Event) -> Observation:
        """Records a failed case. The first few keep all that an author needs to run them again."""
        if sum(not earlier.passed for earlier in self.results) < EXPLAINED:
            kept = failure.model_copy(update={"arguments": case.describe(), "command": self.command(case)})
        else:
            kept = Failure(reason=clip(failure.reason, 120))
        self.results.append(CaseResult(id=case.id, kind=case.kind, failure=kept))
        return Observation(event, clip(f"{case.op}({case.describe()}): {failure.reason}"))

    def command(self, case: Case) -> str:
        chosen = f"--device {self.runner.policy.device_type} --ops {self.runner.op.name} --tracks {self.track}"
        if self.plan.reference:  # it has no folder, and `eval` would call it a fallback
            return f"opboard reference {chosen}"
        return f"opboard eval . {chosen} --case {case.id} --secret {self.plan.secret}"


def answered(cases: list[Case], answers: deque[Future[list[Answer]]]) -> Iterator[tuple[Case, list[Answer]]]:
    """Without the cases that eager refuses. Each answer is let go once it is used."""
    for case in cases:
        with suppress(Unsupported):
            yield case, answers.popleft().result()


def may_compute_in_bf16(answer: Answer, track: Track) -> bool:
    """The interpreter can round a result to bf16, and that is all that an fp8 product does with it."""
    results = [] if track == "fp8" else answer.eager
    return any(getattr(value, "dtype", None) is torch.bfloat16 for value in (*answer.call.tensors(), *results))
