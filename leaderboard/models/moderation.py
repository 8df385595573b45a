from typing import ClassVar, Literal

from django.core.exceptions import PermissionDenied
from django.db import models, transaction
from django.utils import timezone

from harness.errors import InputError
from leaderboard import text
from leaderboard.models.run import Run
from leaderboard.models.user import QuotaError, User

RunVerb = Literal["cancel", "withdraw", "again", "disqualify", "reinstate", "purge"]
UserVerb = Literal["ban", "unban"]
MOST_OPEN_REPORTS = 20


class ReportManager(models.Manager["Report"]):
    def file(self, reporter: User, run: Run, op: str, reason: str) -> "Report":
        if op not in run.ops:
            raise InputError(f"run {run.pk} has no kernel for {text.line(op, 80)}")
        if reporter.reports.filter(closed=False).count() >= MOST_OPEN_REPORTS:
            raise QuotaError(f"you have {MOST_OPEN_REPORTS} open reports: wait until staff have looked at them")
        changes = {"reason": required(reason), "closed": False}
        return self.update_or_create(run=run, op=op, reporter=reporter, defaults=changes)[0]

    def close(self, actor: User, pk: int) -> None:
        actor.require_staff()
        if not self.filter(pk=pk).update(closed=True):
            raise InputError("there is no such report")


class Report(models.Model):
    """A reader's doubt about a kernel. Only staff see it."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="reports")
    op = models.CharField(max_length=120)
    reporter = models.ForeignKey(User, models.CASCADE, related_name="reports")
    reason = models.TextField()
    created = models.DateTimeField(default=timezone.now)
    closed = models.BooleanField(default=False, db_index=True)

    objects: ClassVar[ReportManager] = ReportManager()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["run", "op", "reporter"], name="report_once"),)


class ActionManager(models.Manager["Action"]):
    def on_run(self, actor: User, verb: RunVerb, run: Run, reason: str = "") -> Run:
        """Check the right to do it, do it, and log it. Returns the run to look at next."""
        if not (run.managed_by(actor) if verb in ("cancel", "withdraw") else actor.is_staff):
            raise PermissionDenied
        after = run
        with transaction.atomic():
            match verb:
                case "cancel":
                    if not run.cancel():
                        raise InputError(f"run {run.pk} has already ended")
                case "withdraw":
                    run.withdraw()
                case "again":
                    after = run.again()
                case "disqualify":
                    run.disqualify(required(reason))
                case "reinstate":
                    run.reinstate()
                case "purge":
                    run.purge(required(reason))
            if run.disqualified:
                run.reports.update(closed=True)
            self.create(actor=actor, verb=verb, run=run, reason=text.line(reason, 1000))
        return after

    def on_user(self, actor: User, verb: UserVerb, user: User, reason: str = "") -> None:
        actor.require_staff()
        if user.is_staff:
            raise InputError("staff cannot be banned")
        with transaction.atomic():
            if verb == "ban":
                user.ban(required(reason))
            else:
                user.unban()
            self.create(actor=actor, verb=verb, user=user, reason=text.line(reason, 1000))


class Action(models.Model):
    """What somebody did to a run or an account. Never edited or deleted."""

    actor = models.ForeignKey(User, models.PROTECT, related_name="+")
    verb = models.CharField(max_length=20)
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="actions")
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    reason = models.TextField(blank=True)
    created = models.DateTimeField(default=timezone.now)

    objects: ClassVar[ActionManager] = ActionManager()


def required(reason: str) -> str:
    if not (clean := text.line(reason, 1000)):
        raise InputError("give a reason")
    return clean
