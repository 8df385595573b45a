from django.urls import path

from leaderboard.views import accounts

urlpatterns = [path("accounts/link/<str:link>/", accounts.sign_in_link, name="sign-in-link")]
