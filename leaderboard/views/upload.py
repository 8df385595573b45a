from typing import Any

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from harness.backend import MAX_ZIPPED, SeveralRuns
from harness.errors import HarnessError, InputError
from leaderboard import intake
from leaderboard.models import LICENCES
from leaderboard.views.base import SignedIn, site_url
from leaderboard.views.errors import status_of


class UploadForm(forms.Form):
    file = forms.FileField(allow_empty_file=True, error_messages={"required": "choose a zip to upload"})
    board = forms.CharField(required=False)
    name = forms.CharField(required=False, max_length=80)
    licence = forms.CharField(required=False)
    private = forms.BooleanField(required=False)
    choose = forms.CharField(required=False)


@require_http_methods(["GET", "HEAD", "POST"])
def upload(request: SignedIn) -> HttpResponse:
    return submit(request) if request.method == "POST" else page(request)


@login_required
def submit(request: SignedIn) -> HttpResponse:
    form = UploadForm(request.POST, request.FILES)
    try:
        if not form.is_valid():
            name, errors = next(iter(form.errors.items()))
            raise InputError(errors[0] if name == "file" else f"{name}: {errors[0]}")
        file, fields = form.cleaned_data.pop("file"), form.cleaned_data
        if "preview" in request.POST:
            preview = intake.preview(file, fields["board"], fields["choose"])
            return page(request, preview=preview, files=preview.files.items())
        return redirect(intake.accept(request.user, file, **fields))
    except SeveralRuns as several:
        return page(request, 400, choices=several.choices)
    except (InputError, HarnessError) as error:
        return page(request, status_of(error), error=str(error))


def page(request: SignedIn, status: int = 200, **context: Any) -> HttpResponse:
    context["given"] = request.POST
    if request.headers.get("HX-Request"):
        return render(request, "parts/preview.html", context)
    context |= {
        "boards": intake.open_boards().items(),
        "site": site_url(request),
        "licences": LICENCES,
        "max_bytes": MAX_ZIPPED,
        "usage": request.user.usage() if request.user.is_authenticated else None,
    }
    return render(request, "upload.html", context, status=status)
