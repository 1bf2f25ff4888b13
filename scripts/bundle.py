"""Makes an installed rdv independent of the conda environment that it was built with.

usage: bundle.py ENVIRONMENT PREFIX GLIBC
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Only the two programs look here, so nothing in it reaches a rank.
BUNDLED = Path("lib/rdv/bundled")
# Their code is compiled into rdv's programs, so no file of theirs is copied.
HEADER_ONLY = ["cli11", "libboost-headers", "nlohmann_json"]
GLIBC_PARTS = re.compile(r"(lib(c|m|dl|pthread|rt|resolv|util)\.so|ld-linux)")


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def needed_by(path: Path) -> list[str]:
    names = subprocess.check_output(["patchelf", "--print-needed", path], text=True).split()
    return [name for name in names if not GLIBC_PARTS.match(name)]


def copy_libraries(environment: Path, prefix: Path) -> list[Path]:
    """Returns the originals, relative to the environment."""
    originals = [
        path.relative_to(environment)
        for folder in ("lib/pmix", "share/pmix")
        for path in (environment / folder).iterdir()
        if path.suffix in (".so", ".txt") and "wrapper" not in path.name
    ]
    users = [*(prefix / "bin").iterdir(), *(environment / "lib/pmix").iterdir()]
    while users:
        for name in needed_by(users.pop()):
            if (original := Path("lib", name)) not in originals:
                originals.append(original)
                users.append(environment / original)
    for original in originals:
        (prefix / BUNDLED / original).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(environment / original, prefix / BUNDLED / original)
    return originals


def forget_environment(environment: Path, prefix: Path) -> None:
    """A library reads settings and plug-ins below the folder that it was installed in.

    On another machine that path could be anybody's, so it is replaced by one of its length that only root can make.
    """
    here = bytes(environment)
    nowhere = b"/nonexistent".ljust(len(here), b"/")[: len(here)]
    for path in filter(is_elf, prefix.rglob("*")):
        path.write_bytes(path.read_bytes().replace(here, nowhere))


def set_search_paths(prefix: Path) -> None:
    """DT_RPATH outranks LD_LIBRARY_PATH, where a module may have put an older libstdc++."""
    for path in filter(is_elf, prefix.rglob("*")):
        subprocess.run(["patchelf", "--remove-rpath", path], check=True)
        if path.parent == prefix / "bin" or path.is_relative_to(prefix / BUNDLED):
            way = os.path.relpath(prefix / BUNDLED / "lib", path.parent)
            subprocess.run(["patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{way}", path], check=True)
        elif needed := needed_by(path):
            sys.exit(f"{path} goes into users' programs, and must not need {', '.join(needed)}")


def copy_licences(environment: Path, prefix: Path, originals: list[Path]) -> None:
    folder = prefix / "share/doc/rdv/licences"
    folder.mkdir()
    copied = {str((environment / original).resolve().relative_to(environment)) for original in originals}
    lines = []
    for record in sorted((environment / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if copied.isdisjoint(package["files"]) and package["name"] not in HEADER_ONLY:
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        own = folder / package["name"]
        if (texts := Path(package["extracted_package_dir"], "info/licenses")).exists():
            shutil.copytree(texts, own)
        for text in (environment / file for file in package["files"] if file.startswith("share/licenses/")):
            own.mkdir(exist_ok=True)
            shutil.copy(text, own)
    (folder / "README").write_text("This copy of rdv carries conda-forge's builds of:\n\n" + "".join(lines))


def check_glibc(prefix: Path, newest: str) -> None:
    def number(version: str) -> list[int]:
        return [int(part) for part in version.split(".")]

    for path in filter(is_elf, prefix.rglob("*")):
        versions = re.findall(r"Name: GLIBC_([\d.]+)", subprocess.check_output(["readelf", "-V", path], text=True))
        if late := [version for version in versions if number(version) > number(newest)]:
            sys.exit(f"{path} needs glibc {max(late, key=number)}, but must run on {newest}")


def main() -> None:
    environment, prefix = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    originals = copy_libraries(environment, prefix)
    set_search_paths(prefix)
    forget_environment(environment, prefix)
    copy_licences(environment, prefix, originals)
    check_glibc(prefix, sys.argv[3])


if __name__ == "__main__":
    main()
