"""Takes one op through the stages, keeps what each observed on each track, and makes the results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from harness.protocol.replies import Reply
from harness.protocol.requests import Rehearse
from harness.protocol.text import clip
from harness.referee.checking.cases import SharedAnswers, cases_for
from harness.referee.checking.compiling import compile_ahead
from harness.referee.checking.huge import HugeFact, huge_forms, try_huge
from harness.referee.checking.track import TrackCheck
from harness.referee.kernel_runner import KernelRunner, KernelSpec
from harness.referee.plan import plan_for
from harness.referee.policy import Policy
from harness.referee.timing.baseline import Baselines, take_baselines
from harness.referee.timing.bench import Bench
from harness.referee.timing.measure import measure_shape
from harness.referee.timing.noise import EAGER_SLOWED
from harness.referee.timing.shape import Shape
from harness.referee.verdict import Observation, deserves_second_try, our_fault, verdict
from harness.results import UNJUDGED, CaseResult, OpResult, Plan, Timing, Track


@dataclass
class TrackFindings:
    """What the stages have returned for one track."""

    plan: Plan  # with this track's secret
    observations: list[Observation] = field(default_factory=list)
    cases: list[CaseResult] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    call_timings: list[Timing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    neighbour: Timing | None = None
    huge: HugeFact = field(default=HugeFact(None))

    def lost_only_its_time(self) -> bool:
        """To eager's baseline, which can be taken again only once the backend's runners are gone."""
        times = [*self.timings, self.neighbour]
        return not self.observations and any(timing and timing.withheld == EAGER_SLOWED for timing in times)


def may_be_timed(spec: KernelSpec, plan: Plan, policy: Policy) -> bool:
    interpreted = policy.interprets_triton and spec.kernel.language == "triton"
    wanted = plan.timing and not plan.case and (spec.op.timed or plan.shapes is not None)
    return wanted and not interpreted and not spec.why_unusable(policy.device_type)


class Trial:
    def __init__(self, runner: KernelRunner, plan: Plan, device: torch.device) -> None:
        self.runner, self.op, self.plan, self.device = runner, runner.op, plan, device
        offered = self.op.timed_tracks if plan.reference else self.op.cases
        self.tracks = {
            track: TrackFindings(plan_for(plan, self.op.name, track)) for track in plan.tracks if track in offered
        }

    @contextmanager
    def noting_our_faults(self, track: Track) -> Iterator[TrackFindings]:
        """A fault of ours costs this track of this op, and is not held against the backend."""
        try:
            yield self.tracks[track]
        except Exception as error:
            self.tracks[track].observations.append(our_fault(error))

    def tracks_to_try_again(self) -> list[Track]:
        return [
            track
            for track, found in self.tracks.items()
            if deserves_second_try(found.observations) or found.lost_only_its_time()
        ]

    def take_baselines(self, bench: Bench, taken: dict[object, Baselines]) -> None:
        """`taken` holds those of the group so far, since many kernels for one op with one plan need the same."""
        core = self.runner.space.core
        for track in self.tracks:
            with self.noting_our_faults(track) as found, bench.on_core(core):
                if (same := (self.op.name, track, core, found.plan.model_dump_json())) not in taken:
                    taken[same] = take_baselines(bench, found.plan, self.op, track)
                found.shapes, found.notes = list(taken[same].shapes), list(taken[same].notes)
        bench.make_room()

    def check(self, answers: SharedAnswers) -> Self:
        for track in list(self.tracks):
            with self.noting_our_faults(track) as found:
                cases = cases_for(self.op.name, track, found.plan, self.runner.spec.backend.kernels)
                checked = TrackCheck(self.runner, track, found.plan, answers).run(cases)
                found.cases += checked.cases
                found.observations += checked.observations
                found.notes += checked.notes
                # Without a kernel for this dtype, eager may still answer the empty cases, which prove nothing.
                ours = any(seen.event == "our_fault" for seen in checked.observations)
                if not ours and not any(case.kind == "plain" or self.plan.case for case in checked.cases):
                    del self.tracks[track]
        if self.needs_device_alone():
            self.compile_for_later()
            self.runner.pause()
        else:
            self.runner.stop()
        return self

    def compile_for_later(self) -> None:
        """Timed and huge calls hold the device, so their compiling is done now, beside other runners."""
        timed = [shape.inputs.form for shape in self.shapes_to_time() if shape.graph]
        with suppress(Exception):  # those calls will meet whatever this meets
            compile_ahead(self.runner, huge_forms(self.runner, self.plan, self.tracks_for_huge(), self.device), timed)
            for form in timed:
                self.runner.ask(Rehearse(form=form), Reply)

    def is_timed(self, track: Track) -> bool:
        timed = ("verified", "wrong", "fallback") if self.plan.unranked_timing else ("verified",)
        return not self.runner.interpreted and verdict(self.tracks[track].observations).verdict in timed

    def shapes_to_time(self) -> list[Shape]:
        return [shape for track, found in self.tracks.items() if self.is_timed(track) for shape in found.shapes]

    def time(self, bench: Bench) -> None:
        for shape in self.shapes_to_time():
            if not self.is_timed(shape.track):  # an earlier shape was wrong
                continue
            with self.noting_our_faults(shape.track) as found, bench.on_core(self.runner.space.core):
                # A kernel that is timed although it has failed would only fail again on hard values, and get no time.
                timed = replace(shape, hard=()) if found.observations else shape
                timing, observations = measure_shape(bench, found.plan, self.runner, timed)
                found.observations += observations
                if shape.near:
                    found.neighbour = timing
                elif timing:
                    found.timings += [timing] * shape.ranks
                    found.call_timings += [timing] * (not shape.graph)

    def tracks_for_huge(self) -> list[Track]:
        wanted = self.plan.huge and not self.plan.case
        return [track for track, found in self.tracks.items() if wanted and not found.observations]

    def needs_device_alone(self) -> bool:
        return bool(self.shapes_to_time() or self.tracks_for_huge())

    def tracks_that_lacked_memory_for_huge(self) -> list[Track]:
        return [track for track, found in self.tracks.items() if found.huge.out_of_memory]

    def try_huge(self, tracks: list[Track], spare: torch.Tensor | None) -> None:
        """This comes last, since it may crash the runner."""
        self.runner.resume()
        for track in tracks:
            found = self.tracks[track]
            try:
                found.huge = try_huge(self.runner, found.plan, track, self.device, spare)
            except Exception as error:  # a fault of ours here must not cost the kernel its verdict
                found.huge = HugeFact(None, clip(f"a fault of ours: {error!r}", 600))
        if any(self.tracks[track].huge.reason for track in tracks):  # a failed call may leave gigabytes allocated
            self.runner.stop()
        else:
            self.runner.pause()

    def results(self) -> list[OpResult]:
        log = self.runner.log()
        return [self.result(track, found, log) for track, found in self.tracks.items()]

    def result(self, track: Track, found: TrackFindings, log: str) -> OpResult:
        decision, kernel = verdict(found.observations), self.runner.kernel
        verified, cases = decision.verdict == "verified", () if decision.verdict in UNJUDGED else tuple(found.cases)
        notes = [*self.runner.notes, *found.notes]
        if self.runner.interpreted and cases:
            notes.append("Ran in Triton's interpreter, which gives no time.")
        return OpResult(
            op=self.op.name,
            track=track,
            verdict=decision.verdict,
            reason=decision.reason,
            kernel=kernel.path,
            chosen=kernel.chosen,
            language=kernel.language,
            cases=cases,
            timings=tuple(found.timings) if verified else (),
            call_timings=tuple(found.call_timings) if verified else (),
            unranked_timings=tuple(found.timings) if self.plan.unranked_timing and not verified else (),
            notes=tuple(notes),
            log=log,
            neighbour=found.neighbour if verified else None,
            huge=found.huge.right,
            huge_reason=found.huge.reason,
            secret=self.plan.op_secrets.get(self.op.name, {}).get(track),
        )
