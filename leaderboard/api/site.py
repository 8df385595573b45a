from typing import Any

from django.http import HttpRequest
from ninja import Router

from leaderboard.listings import method, progress
from leaderboard.models import PublicKey

router = Router(tags=["Site"])


@router.get("/status", response=progress.Status)
def get_status(request: HttpRequest) -> Any:
    """Workers and queues."""
    return progress.site_status()


@router.get("/method", response=method.Method)
def get_method(request: HttpRequest) -> Any:
    """The installed suite and protocol, and the PyTorch operators that a kernel may call."""
    return method.current()


@router.get("/keys", response=dict[str, list[dict[str, Any]]])
def list_keys(request: HttpRequest) -> Any:
    """Every public key that signed an artifact of this site, for `opboard verify --site`."""
    return PublicKey.objects.listing()
