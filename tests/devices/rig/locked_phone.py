"""locked_phone.py PORT: ask adb for a key, and accept none. Debian's adbd never asks."""

import socket
import struct
import sys

AUTH, TOKEN = int.from_bytes(b"AUTH", "little"), 1

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    connection, _ = server.accept()
    with connection.makefile("rb") as messages:
        while header := messages.read(24):
            command, kind, _, length, _, _ = struct.unpack("<6I", header)
            messages.read(length)
            sent_its_public_key = (command, kind) == (AUTH, 3)
            if not sent_its_public_key:
                challenge = struct.pack("<6I", AUTH, TOKEN, 0, 20, 0, AUTH ^ 0xFFFFFFFF)
                connection.sendall(challenge + bytes(20))
