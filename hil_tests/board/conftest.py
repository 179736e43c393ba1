import contextlib
import itertools

import pytest

from capnoguard import codegen
from capnoguard.board.flash import flash
from capnoguard.codegen.mpy import compile_mpy
from hil_tests.board.mock_board import MockBoard, create_blank_image


@pytest.fixture(scope="session")
def flashed_image(tool, tmp_path_factory):
    """The flash content of a Pico after `capnoguard flash`."""
    directory = tmp_path_factory.mktemp("flashed")
    with MockBoard(tool("micropython"), directory, create_blank_image()) as board:
        flash(board.port)
    return board.image_path.read_bytes()


@pytest.fixture
def create_board(tool, tmp_path, flashed_image):
    """A function that powers on a board, flashed by default. Only the newest board runs."""
    board_numbers = itertools.count()
    with contextlib.ExitStack() as boards:

        def create(image=flashed_image, **options):
            directory = tmp_path / f"board-{next(board_numbers)}"
            board = MockBoard(tool("micropython"), directory, image, **options)
            return boards.enter_context(board)

        yield create


@pytest.fixture
def append_to_models(monkeypatch):
    """A function that makes `flash` append faulty source code to each apnea model."""

    def patch_compiler(extra_source):
        def compile_model(manifest_path, architecture):
            source = codegen.load(manifest_path).generate_python()
            if manifest_path.stem.startswith("apnea"):
                source += "\n" + extra_source
            return compile_mpy(source, f"{manifest_path.stem}.py")

        monkeypatch.setattr(codegen, "compile_saved_model", compile_model)

    return patch_compiler
