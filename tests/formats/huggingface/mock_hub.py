"""A Hugging Face hub on loopback, with one repository."""

import hashlib
import http.server
import json
import re
import threading

REPOSITORY = "tests/model"


class MockHub(http.server.ThreadingHTTPServer):
    """`commits` maps a hash to its files. `on_download` runs after each download."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.main, self.forbidden, self.on_download = {}, None, set(), lambda: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_commit(self, directory):
        files = {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in directory.rglob("*")
            if path.is_file()
        }
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        return commit


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        match = re.fullmatch(
            rf"(?:/api/models)?/{REPOSITORY}(?:/(revision|tree|resolve)/(\w+)/?(.*))?", path
        )
        if not match:
            return self._respond(404, headers={"X-Error-Code": "RepoNotFound"})
        route, revision, name = match.groups()
        commit = revision if revision in hub.commits else hub.main
        files, headers = hub.commits[commit], {"X-Repo-Commit": commit}
        if (name or route or "revision") in hub.forbidden:
            return self._respond(403, headers={"X-Error-Message": "Blocked by policy"})
        if route == "tree":
            listing = [
                {
                    "type": "file",
                    "path": path,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for path, data in files.items()
                if path.startswith(name)
            ]
            return self._respond(200, json.dumps(listing).encode())
        if route != "resolve":
            return self._respond(200, json.dumps({"id": REPOSITORY, "sha": commit}).encode())
        if name not in files:
            return self._respond(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            hub.on_download()
        etag = hashlib.sha1(files[name]).hexdigest()
        return self._respond(200, files[name], headers | {"ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def _respond(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
