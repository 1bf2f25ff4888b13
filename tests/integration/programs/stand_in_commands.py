"""Every command of a stand-in scheduler, by the name that this is called by. harness/stand_ins answers it."""

import marshal
import os
import signal
import socket
import sys


def main() -> int:
    folder, name = os.path.split(sys.argv[0])
    if name in ("blaunch", "pbsdsh"):
        # These wait for their tasks, which get the scheduler's signals themselves.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
    script = sys.stdin.read() if name in ("bsub", "qsub") else ""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
        connection.connect(f"{folder}/.socket")
        connection.sendall(marshal.dumps((name, sys.argv[1:], dict(os.environ), os.getcwd(), script)))
        stdout, stderr, status = marshal.load(answer)
    sys.stdout.buffer.write(stdout.encode())
    sys.stderr.buffer.write(stderr.encode())
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
