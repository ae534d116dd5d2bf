"""Rules for the source tree: the order of folders, and a test for each example in the docs."""

import ast
import functools
import re
from collections import defaultdict

import pytest
from support import PAGES, ROOT

FOLDERS = ["runtime", "ir", "schedules", "passes", "compiler", "tools"]

pytestmark = pytest.mark.skipif(not (ROOT / "ir").exists(), reason="a bundle has no sources")


def includes():
    """Pairs of a source file and a header of ours that it includes."""
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".cpp", ".h"):
                for header in re.findall(r'#include "(.*)"', path.read_text()):
                    if header.split("/")[0] in FOLDERS:
                        yield str(path.relative_to(ROOT)), header


def where_they_part(first, second):
    """Their entries in the last folder that holds both: a subfolder "a/b/", or a file "a/B"."""
    paths = [re.findall(r"[^/]+/?", path.partition(".")[0]) for path in (first, second)]
    depth = next((n for n, (a, b) in enumerate(zip(*paths, strict=False)) if a != b), None)
    return None if depth is None else tuple("".join(path[: depth + 1]) for path in paths)


def test_a_folder_uses_only_those_that_are_listed_before_it():
    for source, header in includes():
        ranks = [FOLDERS.index(path.split("/")[0]) for path in (source, header)]
        assert ranks[0] >= ranks[1], f"{source} includes {header}"


def test_no_subfolder_is_in_a_cycle_of_includes():
    uses = defaultdict(dict)
    for source, header in includes():
        if entries := where_they_part(source, header):
            uses[entries[0]][entries[1]] = f"{source} includes {header}"
    for subfolder in [entry for entry in uses if entry.endswith("/")]:
        ways, pending = {}, [subfolder]
        for entry in pending:
            for used in sorted(uses[entry].keys() - ways.keys()):
                ways[used] = [*ways.get(entry, []), uses[entry][used]]
                pending.append(used)
        assert subfolder not in ways, "\n".join(ways[subfolder])


def nodes_in_ci(node):
    """Leaves out the tests that only a GPU or `-m large` runs."""
    marks = {ast.unparse(mark) for mark in getattr(node, "decorator_list", [])}
    if not marks & {"pytest.mark.gpu", "pytest.mark.large"}:
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_in_ci(child)


@functools.cache
def blocks_in_tests():
    """Each is a page, a language, and the block's number among those, or "" for all of them."""
    found = set()
    for path in (ROOT / "test").rglob("test_*.py"):
        if not re.search(r"\bblocks\(", text := path.read_text()):
            continue
        indexed = set()
        for node in nodes_in_ci(ast.parse(text)):
            if isinstance(node, ast.Subscript | ast.Call) and node not in indexed:
                pattern = r"blocks\('(?:\.\./)?([\w.-]+)', '(\w+)'\)(?:\[(\d+)\])?"
                if call := re.fullmatch(pattern, ast.unparse(node)):
                    found.add(call.groups(""))
                if isinstance(node, ast.Subscript):
                    indexed.add(node.value)
    for path in (ROOT / "test").rglob("CMakeLists.txt"):
        for page in re.findall(r"onnxc_include_manual\(\w+ (\S+)\)", path.read_text()):
            found.add((f"{page}.md", "cpp", ""))
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_test_runs_each_code_block(page):
    languages = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)[::2]
    for position, language in enumerate(languages):
        number = languages[:position].count(language)
        ways = {(page.name, language, str(number)), (page.name, language, "")}
        assert language == "diagram" or ways & blocks_in_tests(), (
            f'no test in CI runs blocks("{page.name}", "{language}")[{number}]'
        )
