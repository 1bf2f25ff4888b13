"""Nothing of a release's C interface is missing or changed in today's."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD
from harness.paths import INCLUDE
from observations import symbols_of
from releases import RELEASES, on_releases

pytestmark = [pytest.mark.ci, pytest.mark.skipif(not shutil.which("abidiff"), reason="abidiff is not installed")]

HEADERS = ("rdv/rdv.h", "rdv/mpi_calls.h")
# These begin with their own size, so they may grow at the end.
GROWING = ("rdv_options", "rdv_mpi_calls")


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def abidiff(old, new):
    """Its report, which is empty if nothing but additions were made."""
    result = subprocess.run(["abidiff", "--no-added-syms", old, new], capture_output=True, text=True)
    assert result.returncode & 3 == 0, f"abidiff could not compare: {result.stderr}"
    return result.stdout if result.returncode else ""


def declarations(include):
    text = "".join((include / header).read_text() for header in HEADERS)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def fields_of(struct, text):
    return re.search(rf"struct {struct} {{(.*?)}} {struct};", text, re.DOTALL)[1].split(";")[:-1]


def interface_of(include, release, library):
    """A shared object with a variable for each function and constant that `release` has, as `include` declares it.

    abidiff reads types from debug information, which the real libraries are built without. They are compiled against
    these same declarations, and their symbols have a test of their own.
    """
    old, own = declarations(release.include), declarations(include)
    for struct in GROWING:
        for added in fields_of(struct, own)[len(fields_of(struct, old)) :]:
            before, _, after = own.rpartition(f"{added};")
            own = before + after
    functions = re.findall(r"^RDV_API [^(]*?(\w+)\(", old, re.MULTILINE)
    constants = re.findall(r"\b(RDV_\w+) = ", old) + re.findall(r"#define (RDV_\w+) +\(?-?\d", old)
    assert len(functions) > 20 and len(constants) > 20
    lines = [re.sub(r"#include <rdv/.*", "", own)]
    lines += [f"__typeof__({name})* function_{name};" for name in functions if re.search(rf"\b{name}\(", own)]
    lines += [f"enum of_{name} {{ milli_{name} = (int)(1000 * {name}) }} constant_{name};" for name in constants]
    output_of("gcc", "-g", "-shared", "-fPIC", "-xc", "-", "-o", library, input="\n".join(lines))
    return library


def changed_types(release, include, folder):
    old = interface_of(release.include, release, folder / "old.so")
    return abidiff(old, interface_of(include, release, folder / "new.so"))


def changed_by_edit(folder, old, new):
    release = RELEASES[0]
    assert old in declarations(release.include)
    (folder / "rdv").mkdir()
    for header in HEADERS:
        (folder / header).write_text((release.include / header).read_text().replace(old, new))
    return changed_types(release, folder, folder)


@on_releases
def test_todays_library_has_the_soname_and_the_symbols(release):
    assert not release.lacking("symbols.txt", symbols_of(BUILD / "lib/librdvclient.so"))


@on_releases
def test_todays_headers_have_the_types_and_the_constants(release, tmp_path):
    assert not changed_types(release, INCLUDE, tmp_path)


@pytest.mark.parametrize(
    ("soname", "dropped", "lost"),
    [("librdvclient.so.0", "rdv_fence", "rdv_fence"), ("librdvclient.so.9", None, "SONAME librdvclient.so.0")],
)
def test_a_lost_symbol_or_soname_is_noticed(tmp_path, soname, dropped, lost):
    symbols = [line for line in RELEASES[0].lines("symbols.txt") if line.startswith("rdv_")]
    code = "".join(f"void {name}(void) {{}}\n" for name in symbols if name != dropped)
    output_of("gcc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-xc", "-", "-o", tmp_path / "less.so", input=code)
    assert RELEASES[0].lacking("symbols.txt", symbols_of(tmp_path / "less.so")) == [lost]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("int min_jobs;", "int novel; int min_jobs;", "rdv_options"),
        ("int64_t index;", "double index;", "rdv_options"),
        ("int (*iprobe)(int comm);", "int (*iprobe)(int comm, int tag);", "rdv_mpi_calls"),
        ("rdv_group_jobs(const rdv_group* group)", "rdv_group_jobs(const rdv_group* group, int)", "rdv_group_jobs"),
        ("RDV_API void rdv_free(void* value);", "", "rdv_free"),
        ("RDV_LOOKUP_TAKE = 8", "RDV_LOOKUP_TAKE = 16", "RDV_LOOKUP_TAKE"),
        ("RDV_SYSTEM = 19", "RDV_SYSTEM = 99", "RDV_SYSTEM"),
        ("RDV_NO_WAIT 0.001", "RDV_NO_WAIT 0.0", "RDV_NO_WAIT"),
    ],
)
def test_a_changed_declaration_is_noticed(tmp_path, old, new, named):
    assert named in changed_by_edit(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"), [("} rdv_options;", "double novel; } rdv_options;"), ("RDV_OK = 0,", "RDV_NOVEL = 99, RDV_OK = 0,")]
)
def test_an_addition_is_allowed(tmp_path, old, new):
    assert not changed_by_edit(tmp_path, old, new)
