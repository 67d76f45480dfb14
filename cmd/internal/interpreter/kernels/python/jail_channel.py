"""Requests from the host, and messages to it in the frames that stream.go describes."""

import json
import os
import threading

PIECE_BYTES = 4000
MAX_MESSAGE_BYTES = 16 << 20

# These are copies, so a cell may close or redirect its own streams, and no child inherits them.
requests, STDOUT, STDERR = os.fdopen(os.dup(0), "rb"), os.dup(1), os.dup(2)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

_token, _pid, _lock = requests.readline().strip(), os.getpid(), threading.RLock()


def forked() -> bool:
    return os.getpid() != _pid


def send(stream: int, message: object) -> None:
    if forked():  # the pieces of two processes would mix
        return
    data = json.dumps(message).encode()
    pieces = (b"+" + data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))
    with _lock:
        os.set_blocking(stream, True)  # a child such as Node may have turned it off
        for frame in (b"<", *pieces, b">"):
            os.write(stream, _token + frame + b"\n")
