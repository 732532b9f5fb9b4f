"""A camera that signs its own certificate."""

import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ncedge import NcedgeError
from ncedge.imaging.decoding import encode_image
from ncedge.sources.video_input import read_stream
from ncedge.station.certificates import own_certificate
from tests.drawn import draw_part


class Snapshot(BaseHTTPRequestHandler):
    def do_GET(self):
        jpeg = encode_image(draw_part(), ".jpg")
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(jpeg), jpeg))


def test_it_is_read_unless_another_certificate_is_named(tmp_path):
    (own, key), (other, _) = (own_certificate(tmp_path / name, "localhost", opcua=False) for name in "ab")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(own, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Snapshot) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"https://localhost:{server.server_port}/"
        for certificate in (None, own):
            with closing(read_stream(url, 5, certificate)) as pictures:
                assert next(pictures)[0].shape == (96, 128, 3)
        with pytest.raises(NcedgeError):
            next(read_stream(url, 5, other))
        server.shutdown()
