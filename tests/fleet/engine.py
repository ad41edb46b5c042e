"""The current ClickHouse engine behind its HTTP interface, since chdb cannot listen.

python -m tests.fleet.engine FOLDER PORT
"""

import gzip
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

# The server answers 400 to what it cannot parse, and 500 to most else.
BAD_REQUESTS = {6, 26, 27, 38, 41, 62, 72, 117}
session, lock = Session(sys.argv[1]), threading.Lock()


def execute(query, body):
    sql = f"{query.pop('query', '')}\n{body}"
    values = {name[6:]: query.pop(name) for name in [*query] if name.startswith("param_")}
    query.pop("wait_end_of_query", None)
    with lock:
        session.query(f"USE `{query.pop('database', 'default')}`")
        for name, value in query.items():
            session.query(f"SET {name} = '{value}'")
        try:
            result = session.query(sql, "JSONEachRow", params=values or None)
            return result.bytes() if result is not None else b""
        finally:
            for name in query:
                session.query(f"SET {name} = DEFAULT")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        query = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        try:
            status, reply = 200, execute(query, body.decode())
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            status = 400 if code and int(code[1]) in BAD_REQUESTS else 500
            reply = str(error).encode(errors="replace")
            print(reply[:600], file=sys.stderr)
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
