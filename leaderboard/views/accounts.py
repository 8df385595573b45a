from django.contrib.auth import login
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from leaderboard.models import User


def sign_in_link(request: HttpRequest, link: str) -> HttpResponse:
    if not (user := User.objects.for_link(link)):
        raise Http404
    login(request, user)
    return redirect("/")
