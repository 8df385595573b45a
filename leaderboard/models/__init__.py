from leaderboard.models.attempt import Attempt
from leaderboard.models.backend import LICENCES, Backend, Kernel
from leaderboard.models.board import Board, SuiteIndex
from leaderboard.models.key import PublicKey
from leaderboard.models.moderation import Action, Report
from leaderboard.models.result import Evidence, Result
from leaderboard.models.run import Run
from leaderboard.models.standing import OpStanding, Record, Standing
from leaderboard.models.user import QuotaError, Token, User
from leaderboard.models.worker import Worker

__all__ = [
    "LICENCES",
    "Action",
    "Attempt",
    "Backend",
    "Board",
    "Evidence",
    "Kernel",
    "OpStanding",
    "PublicKey",
    "QuotaError",
    "Record",
    "Report",
    "Result",
    "Run",
    "Standing",
    "SuiteIndex",
    "Token",
    "User",
    "Worker",
]
