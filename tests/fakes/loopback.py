"""A text instrument on a loopback socket, with the faults of a real cable."""

import select
import socket
import threading
from contextlib import suppress


class LoopbackInstrument:
    """Subclasses give `answer(command)`. Like a serial port, it serves one client at a time."""

    terminator = b"\r"

    def __init__(self):
        self.commands = []
        self.silent = False  # commands are obeyed, and replies lost
        self.garbled = False
        self.holding = threading.Event()
        self._faults = {}
        self._held = b""
        self._client = None
        self.port = 0
        self.plug_in()

    def move_to(self, listener):
        self.unplug()
        self.plug_in(listener)

    def plug_in(self, listener=None):
        """After `unplug` it returns at the same port."""
        self._listener = listener or socket.create_server(("127.0.0.1", self.port))
        self.port = self._listener.getsockname()[1]
        self._wake, self._woken = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def options(self):
        """The keys that make a driver connect to it."""
        return {"resource": f"TCPIP::127.0.0.1::{self.port}::SOCKET", "visa_library": "@py"}

    def answer(self, command):
        raise NotImplementedError

    def delay_reply(self, prefix):
        """The reply to the next such command arrives only with the one after it."""
        self._faults[prefix] = None

    def replace_reply(self, prefix, rewrite):
        """The next such command is obeyed, and answered with `rewrite(reply)`."""
        self._faults[prefix] = rewrite

    def send_stray(self, text):
        self._client.sendall(text.encode())

    def unplug(self):
        if self._thread.is_alive():
            self._wake.send(b"x")
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.unplug()

    def _serve(self):
        with self._listener, self._wake, self._woken:
            while self._is_readable(self._listener):
                self._client, _ = self._listener.accept()
                with self._client, suppress(ConnectionError):
                    self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._converse()

    def _is_readable(self, source):
        return self._woken not in select.select([source, self._woken], [], [])[0]

    def _converse(self):
        pending = b""
        while self._is_readable(self._client) and (data := self._client.recv(4096)):
            *lines, pending = (pending + data).split(self.terminator)
            for line in lines:
                self._reply(line.decode().strip())

    def _reply(self, command):
        self.commands.append(command)
        reply = self.answer(command)
        prefix = next((prefix for prefix in self._faults if command.startswith(prefix)), None)
        if prefix is not None:
            rewrite = self._faults.pop(prefix)
            if rewrite is None:
                self._held += reply.encode()
                self.holding.set()
                return
            reply = rewrite(reply)
        held, self._held = self._held, b""
        if not self.silent:
            self._client.sendall(held + (b"\xff\xfe\r\n> " if self.garbled else reply.encode()))
