"""Runs `opencode serve` beside the mock, and posts to it each [PATH, BODY] on standard input. Prints each answer."""

import json
import subprocess
import sys
import time
from urllib.request import Request, urlopen

PORT = 4096

if __name__ == "__main__":
    command = ["opencode", "serve", "--port", str(PORT)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as server:
        next(line for line in server.stdout if "listening" in line)
        time.sleep(1)  # It never answers a request that comes the moment that it begins to listen.
        for path, body in map(json.loads, sys.stdin):
            request = Request(
                f"http://127.0.0.1:{PORT}/{path}", json.dumps(body).encode(), {"content-type": "application/json"}
            )
            with urlopen(request) as answer:
                print(json.dumps(json.load(answer)), flush=True)
        server.kill()
