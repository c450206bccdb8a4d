"""Under Wine 8 an empty message on a pipe never arrives, and a process pool would wait for it for ever."""

from multiprocessing.connection import PipeConnection

send_bytes = PipeConnection._send_bytes
PipeConnection._send_bytes = lambda pipe, message: send_bytes(pipe, message or b"\0")
