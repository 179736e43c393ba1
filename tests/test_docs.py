"""Run the manual's `sh` and `python` blocks, and check its links and the tests that it cites."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Code that contains one of these trains a model, or runs an emulator, a compiler or a long job.
SLOW_CODE = re.compile(
    r"\b(train|evaluate|export|convert|demo|hil|flash|monitor|replay|check.sensor|pytest|gcc)\b"
    r"|--target|CAPNOGUARD_DATA|characterize"
)
# The program that a block needs if it contains the text.
PROGRAM_BY_TEXT = {
    "cmake ": "cmake",
    "micropython": "micropython",
    "check-sensor": "micropython",
    "gcc ": "gcc",
}


def find_runnable_blocks(page):
    """Return the (language, code) of each `sh` and `python` block."""
    blocks = FENCED_BLOCK.findall(page.read_text())
    return [(language, code) for language, code in blocks if language in ("sh", "python")]


def list_runnable_pages():
    """Return a test parameter for each page that has code, marked if the code is slow."""
    parameters = []
    for page in PAGES:
        code = "".join(code for _, code in find_runnable_blocks(page))
        if code:
            marks = [pytest.mark.slow] if SLOW_CODE.search(code) else []
            parameters.append(pytest.param(page, id=page.name, marks=marks))
    return parameters


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def list_anchors(page):
    """Return the anchor of each heading, as GitHub generates it."""
    counts = Counter()
    anchors = []
    for heading in re.findall(r"^#+ +(.*?) *$", read_prose(page), re.MULTILINE):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
        anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
        counts[slug] += 1
    return anchors


def find_broken_links(page):
    """Return each local link whose file or heading does not exist."""
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        is_valid = target.exists()
        if is_valid and anchor and target.suffix == ".md":
            is_valid = anchor in list_anchors(target)
        if not is_valid:
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", list_runnable_pages())
def test_code_blocks_run(page, tmp_path, request, tool):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in find_runnable_blocks(page):
        if "CAPNOGUARD_DATA" in code:
            request.getfixturevalue("real_data")
        if "--target pico" in code:
            request.getfixturevalue("pico")
        for text, program in PROGRAM_BY_TEXT.items():
            if text in code:
                tool(program)
        interpreter = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        result = subprocess.run(
            [*interpreter, code],
            cwd=tmp_path,
            env=os.environ | {"PATH": search_path},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_finds_missing_file_and_anchor(tmp_path):
    (tmp_path / "b.md").write_text("# The `--out` option\n## Twice\n## Twice\n```sh\n# code\n```\n")
    valid = ["b.md", "b.md#the---out-option", "b.md#twice-1", "#top"]
    broken = ["c.md", "b.md#code", "b.md#twice-2", "#bottom"]
    links = [f"[text]({link})" for link in valid + broken]
    (tmp_path / "a.md").write_text("\n".join(["# Top", *links]))
    assert find_broken_links(tmp_path / "a.md") == broken


def test_hazards_cite_existing_tests():
    known_names = {path.stem for path in ROOT.glob("host/**/scenarios/*.toml")}
    for path in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("hil_tests/**/*.py")]:
        known_names.update(re.findall(r"def (test_\w+)", path.read_text()))
    lines = (ROOT / "docs/hazards.md").read_text().splitlines()
    rows = [line for line in lines if line.startswith("| ")][2:]  # without the header and its rule
    assert len(rows) > 20
    for row in rows:
        cited_names = set(re.findall(r"`(\w+)`", row.split("|")[-2]))
        assert cited_names and cited_names <= known_names, row
