import pytest

import harness


@pytest.fixture(autouse=True)
def nothing_stays_enabled():
    yield
    harness.disable()
