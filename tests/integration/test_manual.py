"""Links resolve in an installed copy of the manual, the README lists every page, and the cheat sheet is current."""

import re
import shlex
import subprocess
from urllib.parse import unquote

import pytest
from harness import BUILD, SOURCE


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL, timeout=120
    )
    return (prefix / "share/doc/rdv").resolve()


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def relative_links(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    links = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[[^]]+\]: +(\S+)", text, re.M)
    return [link for link in links if not re.match(r"[a-z]+:", link)]


def target_of(page, link):
    path = unquote(link.partition("#")[0])
    return (page.parent / path).resolve() if path else page


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and with a number for a heading that is repeated."""
    titles = [re.sub(r"\]\([^)]*\)", "", title) for title in re.findall(r"^#+ +(.*?) *$", prose(page), re.M)]
    names = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{name}-{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)}


def resolves(manual, page, link):
    target, anchor = target_of(page, link), link.partition("#")[2]
    return target.is_relative_to(manual) and target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_resolves_in_an_installed_copy(manual):
    pages = [manual / "README.md", manual / "CHANGELOG.md", *sorted(manual.glob("docs/**/*.md"))]
    links = [(page, link) for page in pages for link in relative_links(page)]
    broken = [f"{page.relative_to(manual)}: {link}" for page, link in links if not resolves(manual, page, link)]
    assert links and not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page(manual):
    readme = manual / "README.md"
    assert set(manual.glob("docs/**/*.md")) <= {target_of(readme, link) for link in relative_links(readme)}


def test_the_cheat_sheet_has_only_options_that_exist(cluster):
    text = (SOURCE / "docs/cheat-sheet.md").read_text()
    lines = re.findall(r"^rdv[ -].*", text, re.M) + [
        f"rdv submit {row}" for row in re.findall(r"^\| `(.*?)`", text, re.M)
    ]
    assert lines
    for line in lines:
        words = shlex.split(line.partition(" -- ")[0], comments=True)
        usage = cluster.head.run(*words[: 2 if words[0] == "rdv" else 1], "--help").succeeds().take_stdout()
        assert {word for word in words if re.fullmatch(r"-[\w-]+", word)} <= set(re.findall(r"-[\w-]+", usage)), line
