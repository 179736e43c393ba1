"""Write the firmware without a connected board: as a `mip` package, or as a Pico's UF2 image."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from capnoguard.board.build import (
    INSTALL_DIRECTORY,
    Build,
    assemble_build,
    compile_core,
    compile_models,
    format_assignments,
    get_manifest_paths,
)
from capnoguard.board.heap import validate_heap
from capnoguard.board.rp2 import build_firmware
from capnoguard.board.run_selection import select_runs
from capnoguard.board.settings import build_settings_file, format_set_arguments
from capnoguard.board.uf2 import encode_uf2
from capnoguard.board.wiring import LED_PIN_NAMES, Wiring, load_wiring
from capnoguard.errors import InputError
from capnoguard.files import validate_output, write_file, write_output

_INDEX_FILE = "package.json"
_WIRING_FILE = "wiring.py"  # read by the emulator, and not installed
_MAX_FROZEN_MODEL_BYTES = 200 * 1024  # frozen code stays in flash, and not in the heap


def write_package(
    out: str | Path,
    board: str | Path,
    *,
    models: Sequence[str | Path] = (),
    advisors: Sequence[str] = (),
    sensor: str | Path | None = None,
    settings: Mapping[str, object] = {},
    demo: bool = False,
) -> Build:
    """Write a package directory for `board`, or a whole image if `out` ends in `.uf2`.

    The other parameters are those of `flash`, except that `sensor` and `settings` apply only to a
    board without saved settings. All code is bytecode, so a package runs on MicroPython 1.23 or
    later.
    """
    output_path = Path(out)
    is_image = output_path.suffix.lower() == ".uf2"
    wiring = load_wiring(board)
    runs = select_runs(models, advisors, demo)
    is_simulated = any(run.simulated for run in runs)
    set_arguments = format_set_arguments(sensor, settings)
    settings_file = build_settings_file(set_arguments) if set_arguments else b""

    model_files = compile_models(get_manifest_paths(runs))
    core = compile_core(list(model_files), sensor)
    build = assemble_build(core, model_files, wiring, settings_file, frozen=is_image)
    _validate_pin_names(wiring)

    if is_image:
        _write_image(output_path, build, wiring, is_simulated)
    else:
        validate_heap(build, wiring)
        files = _generate_package_files(build, wiring)
        write_output(output_path, "package", files, simulated=is_simulated)
    return build


def read_package(directory: Path) -> tuple[dict[str, bytes], Wiring]:
    """Return the files that `mip` would install, by path, and the package's wiring."""
    try:
        index = json.loads((directory / _INDEX_FILE).read_bytes())
        files = {path: (directory / source).read_bytes() for path, source in index["urls"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{directory}: not a complete package ({error}); "
            "create one with `capnoguard flash --out`"
        ) from error
    wiring_path = directory / _WIRING_FILE  # packages from 0.1.0 have none
    return files, load_wiring(wiring_path if wiring_path.exists() else "pico")


def _write_image(path: Path, build: Build, wiring: Wiring, is_simulated: bool) -> None:
    """Build MicroPython with `build` frozen into it, and write the result as a UF2 file."""
    if wiring.values["CHIP"] != "RP2040":
        raise InputError(
            f"{wiring.name}: CHIP is {wiring.values['CHIP']}, but a UF2 image can be built only "
            "for the RP2040; write a package directory and use its manifest.py"
        )
    if build.model_bytes > _MAX_FROZEN_MODEL_BYTES:
        raise InputError(
            f"the models need {build.model_bytes // 1024} KB, but the limit in an image is "
            f"{_MAX_FROZEN_MODEL_BYTES // 1024} KB; train smaller models with --max-flash"
        )
    validate_output(path.parent, "image", [path.name], simulated=is_simulated)
    modules = {name: data for name, data in build.files.items() if name.endswith(".mpy")}
    modules["main.py"] = build.loader
    write_file(path, "image", encode_uf2(build_firmware(modules)), simulated=is_simulated)


def _generate_package_files(build: Build, wiring: Wiring) -> Mapping[str, str | bytes]:
    """Return the files to install, with the `mip` index, the wiring and a freeze manifest."""
    installed_files = build.get_installed_files("trial")
    index = {"version": build.id, "urls": [[path, path] for path in installed_files]}
    freeze_manifest = (
        'include("$(PORT_DIR)/boards/manifest.py")\n'
        f'freeze_mpy("{INSTALL_DIRECTORY.strip("/")}/{build.directory_name}")\n'
        'module("main.py")\n'
    )
    return {
        **installed_files,
        _INDEX_FILE: json.dumps(index, indent=1) + "\n",
        _WIRING_FILE: format_assignments(wiring.values),
        "manifest.py": freeze_manifest,
    }


def _validate_pin_names(wiring: Wiring) -> None:
    """Reject a known chip's pin that is given by a board-specific name, except for "LED"."""
    if not wiring.chip:
        return
    gpio_numbers = wiring.get_gpio_numbers()
    for name, pin in wiring.pins.items():
        is_onboard_led = name in LED_PIN_NAMES and pin == "LED"
        if name not in gpio_numbers and not is_onboard_led:
            raise InputError(
                f"{wiring.name}: {name} is {pin!r}, a name that cannot be validated without a "
                "connected board; use the GPIO number"
            )
