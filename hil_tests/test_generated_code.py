"""Generated code gives the same integers on every target, and matches the estimator."""

import ctypes
import itertools
import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from capno.core.prediction.policy import convert_to_permille, interpolate_delay_ms
from capnoguard.board.rp2 import get_micropython_source
from capnoguard.codegen import Feature, convert, convert_expression, load
from capnoguard.codegen.export import export
from capnoguard.codegen.features import encode_rows
from capnoguard.codegen.model import OPTIMIZATION_MODES, compile_saved_model
from capnoguard.codegen.mpy import ARCHITECTURES
from capnoguard.codegen.probes import generate_float_probes, generate_integer_probes
from capnoguard.codegen.rows import convert_feature_rows
from capnoguard.data.apnea_dataset import read_apnea_dataset
from capnoguard.models.apnea import compact, paper
from capnoguard.models.apnea.events import find_events
from capnoguard.paths import CORE_DIR, GENERATED_DIR
from hil_tests.runners import compiled_c, interpreters
from tests.codegen import formulas, samples

pytestmark = pytest.mark.slow


def compute_expected_outputs(model, values, integers):
    """Return per row the encoded `values`, their `outside` count, and the scores of `integers`."""
    encoded = np.column_stack(
        [encode_rows(model.features, values), model.outside(values).sum(axis=1)]
    )
    return np.column_stack([encoded, model.score(integers)]).tolist()


def assert_predictions(model, values, predictions):
    """Check the results of a generated `predict` against the same computation on the host."""
    predictions = np.reshape(predictions, (len(values), -1))
    if not model.float_program:
        scores = model.score(encode_rows(model.features, values)).reshape(predictions.shape)
        np.testing.assert_allclose(predictions, scores / model.output_scale, rtol=1e-6)
        return
    is_covered = find_moderate_rows(model, values)
    assert is_covered.any()
    expected = model.float_program.predict(values[is_covered].astype(float))
    tolerance = model.error_bound / 2
    np.testing.assert_allclose(predictions[is_covered], expected, rtol=2e-5, atol=tolerance)


def find_moderate_rows(model, values):
    """Find the rows in the estimator's domain on which float32 arithmetic cannot overflow."""
    is_uncovered = model.outside(values) & ~((values > 0) & (values < 1e5))
    return ~is_uncovered.any(axis=1)


def assert_c_outputs(model, values, integers, outputs):
    assert outputs.integers == compute_expected_outputs(model, values, integers)
    assert_predictions(model, values, outputs.predictions)


def collect_module_outputs(measured):
    return np.column_stack([measured.encoded, measured.results]).tolist()


def run_on_cpython(path, values, integers):
    module = {}
    exec(path.read_text(), module)
    score = module.get("score") or module["scores"]
    encoded = [[*module["encode"](row), module["outside"](row)] for row in values]
    scores = [score(row) for row in integers.astype(np.int16)]
    return np.column_stack([encoded, scores]).tolist()


@pytest.fixture
def assert_agreement(tool, pico, tmp_path):
    """Return a function that checks a model in both optimization modes on every target.

    The targets are CPython, unix MicroPython, a Pico (bytecode and viper), host C or C++, a
    Cortex-M0+ and an AVR.
    """
    tool("arm-none-eabi-gcc")
    tool("avr-gcc")
    tool("simavr")

    def check(model, integers, values=None, on_pico=True):
        values = (
            generate_float_probes(model.features, len(integers))
            if values is None
            else np.float32(values)
        )
        subset = slice(None, None, max(1, values.size // 150))  # for the slow emulators
        if model.float_program:  # the subset must have a row on which `predict` can be checked
            order = np.argsort(~find_moderate_rows(model, values), kind="stable")
            values = values[order]
        expected = compute_expected_outputs(model, values, integers)
        modes = OPTIMIZATION_MODES if model.program.forests else ["size"]
        variants = [model.copy_with(optimize) for optimize in modes]
        for variant, compiler in zip(variants, ("g++", "gcc"), strict=False):
            directory = tmp_path / variant.optimize
            variant.save(directory)
            if not model.float_program:
                assert run_on_cpython(directory / f"{model.name}.py", values, integers) == expected
            arguments = (directory, model, values, integers)
            assert_c_outputs(
                model, values, integers, compiled_c.run_on_host(tool(compiler), *arguments)
            )
            assert_c_outputs(
                model, values, integers, compiled_c.run_on_cortex_m("cortex-m0plus", *arguments)
            )
            arguments = (model, values[subset], integers[subset])
            outputs, _ = compiled_c.run_on_avr("atmega1284p", directory, *arguments)
            assert_c_outputs(*arguments, outputs)

        if model.float_program:  # its Python module has no integer features
            values = values[find_moderate_rows(model, values)]
            integers = integers[:0]
        bytecodes = [variant.compile_mpy(None, encode=True) for variant in variants]
        for measured in interpreters.run_on_unix(tool("micropython"), bytecodes, integers, values):
            assert_predictions(model, values, measured.predictions)
            assert model.float_program or collect_module_outputs(measured) == expected
        if not on_pico:  # the Pico takes longer than all other targets together
            return
        builds = list(itertools.product(variants, (None, "armv6m")))
        modules = [variant.compile_mpy(arch, encode=True) for variant, arch in builds]
        measurements = interpreters.run_on_pico(modules, integers[subset], values[subset])
        for (variant, arch), measured in zip(builds, measurements, strict=True):
            assert_predictions(model, values[subset], measured.predictions)
            assert model.float_program or collect_module_outputs(measured) == expected[subset]
            assert measured.heap_bytes <= variant.cost(arch=arch, encode=True).heap_bytes

    return check


def generate_edge_rows(model, count=60):
    """Return a sample of the integer probes, plus random and extreme int16 rows."""
    rng = np.random.default_rng(0)
    probes = generate_integer_probes(
        model.program, np.min(model.check_rows, axis=0), np.max(model.check_rows, axis=0)
    )
    random_rows = rng.integers(-32768, 32768, (10, len(model.features)))
    return np.vstack(
        [
            rng.permutation(probes)[:count],
            random_rows,
            np.sign(random_rows) * 32767 - (random_rows < 0),
        ]
    )


@pytest.mark.parametrize(("seed", "family"), list(enumerate(samples.FAMILIES)))
def test_random_models_on_all_targets(assert_agreement, seed, family):
    rng = np.random.default_rng(seed)
    width = 7 if "interactions" in family else rng.choice([7, 12, 18, 64])
    rows, target = samples.generate_rows(seed, rng.integers(100, 300), width)
    estimator = samples.fit_estimator(samples.FAMILIES[family](), rows[20:], target[20:], seed)
    model = convert(estimator, rows[20:], grids=seed % 3 == 1)
    error = np.abs(model.predict(rows[:20]) - samples.predict_reference(estimator, rows[:20])).max()
    assert error <= model.error_bound
    assert_agreement(
        model,
        np.vstack([model.integers(rows[:20]), generate_edge_rows(model)]),
        np.vstack([rows[:20], generate_float_probes(model.features, 80)]),
        on_pico=seed % 4 == 0,
    )


@pytest.mark.parametrize(("seed", "family"), list(enumerate(samples.RAW_FAMILIES)))
def test_raw_values_on_all_targets(assert_agreement, seed, family):
    """tests/codegen/test_raw_inputs.py compares such values with the estimators."""
    estimator, rows, _ = samples.fit_raw_family(family, seed)
    model = convert(estimator, rows, grids=seed % 3 == 2)
    values = convert_feature_rows(samples.generate_edge_values(model, seed, 150), model.features)
    values = np.vstack([values, generate_float_probes(model.features, 50)])
    assert_agreement(
        model,
        np.vstack([encode_rows(model.features, values)[:120], generate_edge_rows(model)]),
        values,
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_on_all_targets(assert_agreement, seed):
    expr, reference = formulas.generate_formula(np.random.default_rng(seed))
    model = convert_expression(
        expr, formulas.FEATURES, formulas.generate_formula_rows(0), reference, tolerance=0.02
    )
    assert_agreement(model, generate_edge_rows(model))


def test_wide_model_falls_back_to_bytecode(assert_agreement):
    for width, code in (150, "viper"), (300, "bytecode"):
        rows, target = samples.generate_rows(0, 60, width)
        model = convert(
            samples.fit_estimator(samples.make_logistic(), rows, target),
            rows,
            name=code,
            grids=True,
        )
        assert model.cost().code == code
        assert_agreement(model, model.integers(rows[:10]))


def test_deep_tree_on_all_targets(assert_agreement):
    rows = np.arange(121)[:, None]
    assert_agreement(convert(DecisionTreeClassifier().fit(rows, np.arange(121) % 2), rows), rows)


def test_constant_model_on_all_targets(assert_agreement):
    rows = np.ones((4, 2), int)
    assert_agreement(convert(DecisionTreeClassifier().fit(rows, [0, 0, 0, 1]), rows), rows)


def test_special_characters_in_names(assert_agreement):
    names = ['say "hi"', "it's", "CO₂ é", "*/ x /*", "a\nimport os", "back\\", "what??/"]
    rows, target = samples.generate_rows(0)
    features = [
        Feature(name, unit=name, scale=100 if index == 5 else 1) for index, name in enumerate(names)
    ]
    rows[:, 2] = rows[:, 2].round()
    model = convert(
        samples.fit_estimator(samples.make_small_forest(), rows, target),
        rows,
        features,
        "1 mödel */",
    )
    model = model.copy_with(constants={"LABELS": tuple(names)})
    assert_agreement(model, model.integers(rows[:5]))
    module = {}
    exec(model.generate_python(), module)
    assert module["FEATURES"] == module["LABELS"] == tuple(names)


@pytest.mark.parametrize("optimize", OPTIMIZATION_MODES)
def test_study_rows_match_scikit_learn(real_data, tool, tmp_path, optimize):
    events = find_events(read_apnea_dataset(real_data / "sedation").patients).events
    paper_events = events.select_complete(paper.PREDICTORS)
    rows = paper_events.get_feature_values(paper.PREDICTORS)
    forest = RandomForestClassifier(100, random_state=0).fit(rows, paper_events.prolonged)
    cases = [(convert(forest, rows), forest, rows)]
    for config in compact.FOREST_CONFIGS:
        complete_events = events.select_complete(config.inputs)
        forest, _ = config.fit(complete_events, seed=0)
        cases.append(
            (
                config.convert(forest, complete_events),
                forest,
                complete_events.get_feature_values(config.inputs),
            )
        )
    for model, estimator, rows in cases:
        assert len(rows) >= 384
        model.save(tmp_path, optimize)
        integers = model.integers(rows)
        scores = interpreters.run_on_unix(
            tool("micropython"), [model.copy_with(optimize).compile_mpy()], integers
        )[0].results
        outputs = compiled_c.run_on_host(tool("gcc"), tmp_path, model, rows, integers)
        assert [words[-1] for words in outputs.integers] == scores
        assert (
            np.abs(
                np.array(scores) / model.output_scale - samples.predict_reference(estimator, rows)
            ).max()
            < 1e-4
        )


def load_bundled_models():
    models = [load(path.with_suffix(".json")) for path in sorted(GENERATED_DIR.glob("*/*.c"))]
    assert models
    return models


@pytest.mark.parametrize(("cpu", "optimize"), [("cortex-m0plus", "size"), ("cortex-m4", "speed")])
def test_bundled_models_on_cortex_m(tool, tmp_path, cpu, optimize):
    tool("arm-none-eabi-gcc")
    for model in load_bundled_models():
        model.save(tmp_path, optimize)
        values = generate_float_probes(model.features, 220)
        integers = generate_edge_rows(model, 200)
        outputs = compiled_c.run_on_cortex_m(cpu, tmp_path, model, values, integers)
        assert_c_outputs(model, values, integers, outputs)


def test_bundled_models_on_avr_use_no_static_ram(tool, tmp_path):
    tool("avr-gcc")
    tool("simavr")
    for model in load_bundled_models():
        model.save(tmp_path, "size")
        values = generate_float_probes(model.features, 30)
        integers = generate_edge_rows(model, 10)
        outputs, ram_bytes = compiled_c.run_on_avr("atmega328p", tmp_path, model, values, integers)
        assert_c_outputs(model, values, integers, outputs)
        assert ram_bytes == 0


@pytest.mark.parametrize(
    "run", [GENERATED_DIR / "apnea", Path(__file__).parents[1] / "tests/frozen/apnea-run-v1"]
)
def test_c_delay_lookup_matches_firmware(tool, tmp_path, run):
    for model, _ in export(run, tmp_path):
        library = tmp_path / f"{model.name}.so"
        subprocess.run(
            [
                tool("gcc"),
                *compiled_c.STRICT,
                "-shared",
                "-fPIC",
                library.with_suffix(".c"),
                "-o",
                library,
            ],
            check=True,
        )
        delay_ms = getattr(ctypes.CDLL(library), f"{model.name}_delay_ms")
        scale = model.output_scale
        scores = [*range(0, scale, 1 + scale // 20_000), scale]
        expected = [
            interpolate_delay_ms(model.constants["DELAYS_MS"], convert_to_permille(score, scale))
            for score in scores
        ]
        assert list(map(delay_ms, scores)) == expected
        assert delay_ms(-1) == delay_ms(scale + 1) == 15_000


def test_version_1_manifest_in_c(tool, tmp_path):
    """The expected scores are the checks stored in the version 1 manifest."""
    frozen = Path(__file__).parents[1] / "tests/frozen/model-v1.json"
    export(frozen, tmp_path)
    checks = json.loads(frozen.read_text())["checks"]
    rows = ", ".join(f"{{{str(check['features'])[1:-1]}}}" for check in checks)
    mismatch_condition = " || ".join(
        f"frozen_score(rows[{index}]) != {check['score']}" for index, check in enumerate(checks)
    )
    main = f"int16_t rows[][FROZEN_FEATURE_COUNT] = {{{rows}}};\n"
    main += f"int main(void) {{ return {mismatch_condition}; }}\n"
    (tmp_path / "main.c").write_text(f'#include "frozen.h"\n{main}')
    subprocess.run(
        [tool("gcc"), *compiled_c.STRICT, "main.c", "frozen.c"], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "a.out"], check=True)


@pytest.mark.parametrize("optimize", OPTIMIZATION_MODES)
def test_native_modules(tool, pico, tmp_path, optimize):
    tool("make")
    source = tmp_path / "a folder with spaces"
    source.symlink_to(get_micropython_source())
    convert(*samples.fit_raw_family("shallow forest of three classes")[:2]).save(tmp_path / "saved")
    manifest = (
        GENERATED_DIR / "apnea" / "apnea_full.json"
        if optimize == "speed"
        else tmp_path / "saved" / "model.json"
    )
    ((model, _),) = export(manifest, tmp_path, optimize=optimize, arch="armv6m", micropython=source)
    integers = np.vstack([generate_edge_rows(model, 20), np.full(len(model.features), 70000)])
    values = generate_float_probes(model.features, len(integers))
    (run,) = interpreters.run_on_pico(
        [(tmp_path / "native" / f"{model.name}.mpy").read_bytes()], integers, values
    )
    assert collect_module_outputs(run) == compute_expected_outputs(model, values, integers)
    assert_predictions(model, values, run.predictions)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x64 machine code")
@pytest.mark.parametrize("kind", ["apnea_full.mpy", "native/apnea_full.mpy"])
def test_x64_modules_pass_self_test(tool, tmp_path, kind):
    tool("make")
    tool("gcc")
    export(
        GENERATED_DIR / "apnea",
        tmp_path / "out",
        name="apnea_full",
        arch="x64",
        micropython=get_micropython_source(),
    )
    (tmp_path / "out" / kind).rename(tmp_path / "apnea_full.mpy")
    script = "import apnea_full as m, capno.model_check as c; print(c.passes_checks(m), m.DIGEST)"
    paths = {"MICROPYPATH": f"{tmp_path}:{CORE_DIR.parent}"}
    output = subprocess.check_output([tool("micropython"), "-c", script], env=paths, text=True)
    assert output.split() == ["True", load(tmp_path / "out" / "apnea_full.json").digest]


def test_viper_builds_for_every_architecture():
    manifest = GENERATED_DIR / "apnea" / "apnea_full.json"
    bytecode = compile_saved_model(manifest, None)
    assert compile_saved_model(manifest, "a future cpu") == bytecode
    assert bytecode not in [compile_saved_model(manifest, arch) for arch in ARCHITECTURES]
