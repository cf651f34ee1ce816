import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pooch
import pytest

import snutils as sn
from snutils.catalogue.io import downloads

CONTENT = b"a release\n" * 1000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"/cut": CONTENT[:100], "/changed": CONTENT.upper()}.get(self.path, CONTENT))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        checksum, address = hashlib.sha256(CONTENT).hexdigest(), f"http://127.0.0.1:{server.server_port}"
        sources = {
            name: {"sha256": checksum, "url": f"{address}/{name}"}
            for name in ("good", "cut", "changed", "gone")
        }
        monkeypatch.setattr(downloads, "read_download_sources", lambda: sources)
        monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
        monkeypatch.setenv("SNUTILS_DATA", str(tmp_path))
        yield server
        server.shutdown()


def test_file_is_downloaded_once(server, capsys):
    assert downloads.fetch_file("good").read_bytes() == downloads.fetch_file("good").read_bytes() == CONTENT
    assert server.requests == 1 and "100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cut", "changed", "gone"])
def test_failed_download_leaves_no_file_and_gives_remedy(server, tmp_path, name):
    with pytest.raises(sn.CatalogueError, match=f"http://127.0.0.1.*/{name}.*put it at.*SNUTILS_DATA"):
        downloads.fetch_file(name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_data_directory_takes_precedence_and_is_verified(server, tmp_path):
    (tmp_path / "good").write_bytes(CONTENT)
    assert downloads.fetch_file("good") == tmp_path / "good" and server.requests == 0
    (tmp_path / "good").write_bytes(b"edited")
    with pytest.raises(sn.CatalogueError, match="checksum"):
        downloads.fetch_file("good")


def test_unknown_file_name_is_rejected():
    with pytest.raises(sn.CatalogueError, match="'absent.txt' is not a name"):
        sn.fetch_file("absent.txt")
