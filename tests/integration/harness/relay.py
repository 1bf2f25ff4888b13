"""Shows what a client puts on the network."""

import contextlib
import socket
import threading
from collections.abc import Iterator

from .cluster import Server
from .process import PATIENCE


@contextlib.contextmanager
def recorded_relay(server: Server, connections: int = 1) -> Iterator[tuple[str, bytearray]]:
    """Passes connections on to the server, one after another. Yields its address, and all that the client sent."""
    sent = bytearray()
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(PATIENCE)

    def copy(source: socket.socket, sink: socket.socket, record: bytearray) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record += data
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def relay() -> None:
        with listener:
            for _ in range(connections):
                with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
                    back = threading.Thread(target=copy, args=(far, near, bytearray()))
                    back.start()
                    copy(near, far, sent)
                    back.join()

    address = f"127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    yield address, sent
    thread.join()
