import pytest


@pytest.fixture
def storage(settings, tmp_path):
    """Files and the signing key of a site that lives in this process."""
    settings.MEDIA_ROOT, settings.SIGNING_KEY_FILE = tmp_path / "files", tmp_path / "signing-key.pem"
    return tmp_path
