"""Reads a page of the manual as its reader would, and types its commands."""

import re
import subprocess

from .hosts import Host
from .paths import SOURCE


def edited(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        assert old in text, f"the page no longer has {old!r}"
        text = text.replace(old, new)
    return text


class Page:
    """What a page asks of its reader, in order.

    A block after the words "as `NAME`:" is a file to save. Any other `sh` block holds commands. In a `console` block
    the commands follow "$ ", and the other lines are what they print.
    """

    def __init__(self, name: str, after: str = "# ", until: str | None = None) -> None:
        section = (SOURCE / "docs" / name).read_text().split(after, 1)[1]
        section = section[: section.index(until)] if until else section
        self.files: dict[str, str] = {}
        self.commands: list[str] = []
        self.shown: list[str] = []
        for file, language, text in re.findall(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", section, re.S):
            if file:
                self.files[file] = text
                self.commands.append(f"cat >{file} <<'END_OF_FILE'\n{text}END_OF_FILE")
                continue
            assert language in ("sh", "console"), f"{name} does not say what to do with:\n{text}"
            for line in re.sub(r" *\\\n *", " ", text).splitlines():
                if language == "sh" or line.startswith("$ "):
                    self.commands.append(line.removeprefix("$ "))
                elif line not in ("", "..."):
                    self.shown.append(line)

    def command(self, start: str) -> str:
        (found,) = {command for command in self.commands if command.startswith(start)}
        return found

    def before(self, start: str) -> list[str]:
        return self.commands[: self.commands.index(self.command(start))]

    def starting_at(self, start: str) -> list[str]:
        return self.commands[len(self.before(start)) :]

    def expect_shown_in(self, output: str) -> None:
        printed = {substance(line) for line in output.splitlines()}
        absent = [line for line in self.shown if substance(line) not in printed and not re.search(FLEETING, line)]
        assert self.shown and not absent, "the page shows lines that were not printed:\n" + "\n".join(absent)


# A wait that is over before rdv has looked gets no line.
FLEETING = r"^rdv: .*(waiting for the first job|hosts have arrived|runs with)"
VARYING = [
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    r"\b(\d[\d.]*[dhms])+\b",
    r"host-hours: .*",
    r"\bjob \d+",
    r"\d+ bytes",
    r"\b(node\d|head|desk)\b",
    r"(?<![\w.])/[\w./-]+",
]


def substance(line: str) -> tuple[str, ...]:
    """The line without its times, ids, sizes, hosts and folders."""
    return tuple(re.sub("|".join(VARYING), "*", line).split())


class Terminal:
    """One shell, so that `cd`, `export` and `&` work as they do for the reader."""

    def __init__(self, host: Host, **env: object) -> None:
        self.shell = host.start("bash", stdin=subprocess.PIPE, env=env)
        self.count = 0

    def type(self, *commands: str, status: int = 0) -> str:
        """Waits for each command in turn, and returns what was printed meanwhile."""
        start = len(self.output)
        for command in commands:
            self.count += 1
            self.shell.write(f"{{ {command}\n}} </dev/null 2>&1; echo command {self.count} gave $? >&2\n")
            actual = int(self.shell.wait_for(rf"command {self.count} gave (\d+)\n", timeout=150)[1])
            assert actual == status, f"`{command}` exited with {actual}:\n{self.output[start:]}"
        return self.output[start:]

    @property
    def output(self) -> str:
        return self.shell.stdout

    def close(self) -> str:
        self.shell.close_stdin()
        return self.shell.succeeds().stdout
