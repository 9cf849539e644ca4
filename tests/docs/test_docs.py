"""Holds the manual to the product."""

import ast
import re
import textwrap

import pytest
from launch import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = [(page, code) for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]
    assert found
    return [pytest.param(code, id=page.name) for page, code in found]


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("code", blocks("cpp") + blocks("cmake"))
def test_code_is_an_excerpt_of_an_example_that_is_built(code):
    """A line of only `// ...` or `# ...` stands for lines that are left out."""
    sources = [*ROOT.glob("examples/**/*.cpp"), ROOT / "examples/outside/CMakeLists.txt"]
    pattern = ".*".join(re.escape(words(part)) for part in re.split(r"^ *(?://|#) \.\.\.$", code, flags=re.M))
    assert any(re.search(pattern, words(source.read_text())) for source in sources)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_parses(code):
    assert ast.parse(textwrap.dedent(code)).body


def test_the_reference_of_options_says_what_help_says():
    entries = re.findall(r"^  (--\S.*?)(?=^  --|^\S|\Z)", run("--help", 2), re.M | re.S)
    rows = re.findall(r"^\| `(--.*?)` \| (.*?) ?\| (.*) \|$", (ROOT / "docs/options.md").read_text(), re.M)
    documented = [
        re.sub(r"[\\`]", "", f"{flag} {meaning.partition('. Needs ')[0]}{f' ({default})' if default else ''}")
        for flag, default, meaning in rows
    ]
    assert len(entries) > 50
    # Help may break a line anywhere.
    assert ["".join(each.split()) for each in documented] == ["".join(each.split()) for each in entries]


def test_every_flag_in_a_command_of_train_exists():
    known = set(re.findall(r"--[a-z0-9-]+", run("--help")))
    text = "\n".join(page.read_text().replace("\\\n", "") for page in PAGES)
    typed = {
        flag
        for line in re.findall(r"(?:^|[ /`])train( [^`#|\n]*)", text, re.M)
        for flag in re.findall(r" (--[a-z0-9-]+)", line)
    }
    assert len(typed) > 10 and typed <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
