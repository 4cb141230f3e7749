"""Addresses, on servers that the tests start; and files that must open no connection."""

import shutil
import socket
import ssl
import subprocess
import traceback

import av
import numpy as np
import pytest

from tests.support.media import assert_shows, encode, read_all, read_until_error, views
from tests.support.servers import LOGIN, Http, Rtsp, serving
from tests.support.systems import WINDOWS
from tests.video.test_video import decoder_threads, needs
from tracker import read_video
from tracker._video.addresses import is_address, without_secrets
from tracker._video.reader import describe_frame

COUNT = 60
TICKS = [n if n < 40 else 2 * n - 40 for n in range(COUNT)]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.delenv("https_proxy", raising=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name in ("a.mp4", "a.mkv", "a.ts", "a.h264"):
        encode(folder / name, views(COUNT), ticks=TICKS, options={"bf": "0"})
    encode(
        folder / "a.m3u8", views(COUNT), ticks=TICKS, muxing={"hls_list_size": "0", "hls_time": "1"}
    )
    return folder


@pytest.fixture(scope="module")
def coded(folder):
    with av.open(str(folder / "a.h264")) as container:
        return list(zip(TICKS, [bytes(p) for p in container.demux() if p.size], strict=True))


def assert_is_whole(address):
    _, times, frames = zip(*read_all(address), strict=True)
    assert_shows(frames, views(COUNT))
    np.testing.assert_allclose(times, np.divide(TICKS, 25), atol=1e-3)


def test_http_gives_the_frames_and_times_of_the_file(folder):
    with serving(Http, folder=folder) as server:
        for name in ("a.mp4", "a.ts", "a.m3u8"):
            assert_is_whole(f"http://{LOGIN}@{server.host}/{name}")
        video = read_video(f"HTTP://{LOGIN}@{server.host}/a.mkv?token=hunter3", start=55)
        assert_shows(list(video), views(COUNT)[55:])
        assert describe_frame(video, 3) == f"frame 3 of http://{server.host}/a.mkv"
        with pytest.raises(ValueError, match="cannot be negative for http://127"):
            read_video(f"http://{LOGIN}@{server.host}/a.mp4", start=-1)


def test_rtsp_gives_the_frames_and_times_of_the_camera(coded):
    with serving(Rtsp, frames=coded) as server:
        assert_is_whole(f"rtsp://{LOGIN}@{server.host}/live")


@pytest.mark.parametrize(("ending", "error"), [("stall", TimeoutError), ("drop", OSError)])
@pytest.mark.parametrize("name", ["a.mkv", "live"])
def test_a_lost_stream_is_an_error_after_its_frames(folder, coded, name, ending, error):
    handler, scheme = (Rtsp, "rtsp") if name == "live" else (Http, "http")
    with serving(handler, folder=folder, frames=coded, ending=ending) as server:
        address = f"{scheme}://{LOGIN}@{server.host}/{name}"
        frames = read_until_error(address, f"//{server.host}/{name} broke off", error, timeout=0.4)
    assert len(frames) > 25
    assert_shows(frames, views(len(frames)))


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp"])
def test_a_server_that_never_answers_is_a_timeout(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/live"
        with pytest.raises(TimeoutError, match=f"cannot open {address}: no data came"):
            read_video(address, timeout=0.2)


@pytest.mark.parametrize("lost", ["a1.ts", "a2.ts"])
def test_a_missing_segment_is_an_error(folder, tmp_path, lost):
    shutil.copytree(folder, tmp_path, ignore=shutil.ignore_patterns(lost), dirs_exist_ok=True)
    with serving(Http, folder=tmp_path) as server:
        frames = read_until_error(f"http://{LOGIN}@{server.host}/a.m3u8", "damaged|truncated")
    assert len(frames) > 20
    assert_shows(frames, views(len(frames)))


def test_closing_does_not_wait_for_a_stalled_stream(coded):
    others = decoder_threads()
    with serving(Rtsp, frames=coded, ending="stall") as server:
        video = read_video(f"rtsp://{LOGIN}@{server.host}/live", start=COUNT - 8, timeout=3600)
        for _ in range(2):
            next(video)
        video.close()
        assert list(video) == []
    for thread in decoder_threads() - others:
        thread.join(30)
        assert not thread.is_alive()


def test_no_error_shows_a_secret(folder, coded, capfd):
    with serving(Http, folder=folder) as web, serving(Rtsp, frames=coded) as camera:
        for address, options, message in [
            (f"http://admin:hunter1@{web.host}/a.mp4", {}, "401"),
            (f"http://{LOGIN}@{web.host}/absent.mp4?key=hunter3", {}, "404"),
            (f"rtsp://admin:hunter1@{camera.host}/live", {}, "401"),
            (f"ftp://{LOGIN}@{web.host}/a.mp4", {}, "must begin with rtsp://"),
            (f"rtsp://{LOGIN}@{camera.host}/live", {"decoder": "nvdec"}, "only video files"),
            (type(folder)(f"rtsp://{LOGIN}@{camera.host}/live"), {}, "no such file"),
        ]:
            with pytest.raises((OSError, ValueError), match=message) as raised:
                read_video(address, **options)
            assert "127.0.0.1" in str(raised.value) and raised.value.__context__ is None
            assert "hunter" not in "".join(traceback.format_exception(raised.value))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("rtsp://admin:p@ss/w#rd@camera:554/live", "rtsp://camera:554/live"),
        ("rtsp://a:x@secret?a=b@camera/live", "rtsp://***"),
        ("rtsp://admin:12?secret=x@camera/live", "rtsp://***"),
        ("rtsp://admin:secret/live", "rtsp://***"),
        ("https://host/a.mp4?mail=a@b&token=secret", "https://host/a.mp4"),
        ("rtsp://admin:123/456@camera/live", "rtsp://camera/live"),
        ("https://token@[::1]:8443/a.mp4#key", "https://[::1]:8443/a.mp4"),
        ("https://host:8443/a.mp4?mail=a@b&token=secret", "https://***"),
        ("https://me:secret@host:8443/a.mp4?token=secret", "https://host:8443/a.mp4"),
        ("https://host/@name/a.mp4", "https://host/@name/a.mp4"),
        ("rtsp://camera/user=me&password=secret&ch=1", "rtsp://camera/user=me&password=***&ch=1"),
        ("clips/a:b@c?.mp4", "clips/a:b@c?.mp4"),
    ],
)
def test_an_address_is_shown_without_its_secrets(given, shown):
    assert without_secrets(given) == shown
    assert is_address(given) == ("://" in given)


@pytest.mark.skipif(WINDOWS, reason="FFmpeg leaves the check to Windows, and Wine omits it")
def test_https_verifies_the_certificate(folder, tmp_path, monkeypatch):
    needs(shutil.which("openssl"), "openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    )
    names = "-addext subjectAltName=DNS:localhost"
    command = ["openssl", *f"{request} {names}".split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(Http, tls, folder=folder) as server:
        address = f"https://{LOGIN}@localhost:{server.server_address[1]}/a.mp4"
        with pytest.raises(OSError, match=r"cannot open https://localhost.*certificate"):
            read_video(address)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert_is_whole(address)
        with pytest.raises(OSError, match="cannot open https://127"):
            read_video(address.replace("localhost", "127.0.0.1"))


def test_a_playlist_on_disk_opens_no_connection(folder, tmp_path):
    with serving(Http, folder=folder) as server:
        url, port = f"http://{server.host}/a.ts", server.server_address[1]
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n{}#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
        dash = '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
        dash += f'<AdaptationSet><Representation mimeType="video/mp4"><BaseURL>{url}</BaseURL>'
        for suffix, text in [
            (".m3u8", playlist.format("", url)),
            (".m3u8", playlist.format("", f"crypto+{url}")),
            (".m3u8", playlist.format(f'#EXT-X-KEY:METHOD=AES-128,URI="{url}"\n', folder / "a.ts")),
            (".ffconcat", f"ffconcat version 1.0\nfile {url}\n"),
            (
                ".sdp",
                f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
            ),
            (".mpd", dash + "</Representation></AdaptationSet></Period></MPD>"),
        ]:
            for name in (f"a{suffix}", "a.mp4"):
                (tmp_path / name).write_text(text)
                with pytest.raises(ValueError, match="not a video"):
                    read_video(tmp_path / name)
        assert server.connections == 0
    assert_is_whole(folder / "a.m3u8")
