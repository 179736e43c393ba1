import pytest

from tests.virtual_board.harness import BoardHarness


@pytest.fixture
def harness(tmp_path):
    with BoardHarness(tmp_path) as harness:
        yield harness
