import pytest

from tests.harness.backend.uploads import from_folder, from_zip


@pytest.fixture(params=["zip", "folder"])
def read(request, tmp_path_factory):
    """Reads files as one kind of upload, and then as the other."""
    if request.param == "zip":
        return from_zip
    return lambda files, choose=None: from_folder(tmp_path_factory.mktemp("read") / "upload", files, choose)
