import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photographs and captions that CAP_TEST_DATA names."""
    folder = os.environ.get("CAP_TEST_DATA")
    if not folder:
        pytest.skip("CAP_TEST_DATA is not set")
    return Path(folder).resolve()
