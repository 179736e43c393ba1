import pytest

from tests.device.harness import DeviceHarness


@pytest.fixture
def device():
    return DeviceHarness()
