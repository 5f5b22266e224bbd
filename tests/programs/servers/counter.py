"""Serves HTTP on app.sock, with a thread for each request. It counts each path in the redis at redis.sock."""

import json
import socket
import socketserver
from http.server import BaseHTTPRequestHandler


class Counter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with socket.socket(socket.AF_UNIX) as redis:
            redis.connect("redis.sock")
            redis.sendall(f"INCR {hash(self.path) % 100}\r\n".encode())
            body = json.dumps({"path": self.path, "count": int(redis.recv(64)[1:])}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


socketserver.ThreadingUnixStreamServer("app.sock", Counter).serve_forever()
