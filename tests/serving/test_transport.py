"""Who may connect, and what a client that finds no server is told."""

import json
import stat
from contextlib import closing

import pytest
import zmq
from support.serving import TABLE, served

import trimtab as tt
from trimtab.serving import listener
from trimtab.serving.listener import Listener


def heard(server, *frames, keys=None, encrypted=True, seconds=0.3):
    """The first that the server gets from a socket that sends `frames`, within `seconds`."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        if encrypted:
            dealer.curve_serverkey = server.address.server_key.encode()
            ours = map(str.encode, server.address.client_keys)
            dealer.curve_publickey, dealer.curve_secretkey = keys or ours
        dealer.connect(server.address.endpoint)
        for message in frames:
            dealer.send_multipart(message)
        for _ in frames:
            if messages := server.receive(seconds):
                return [content for _, content in messages]
        return []


def test_only_the_key_in_the_folder_is_let_in():
    with closing(Listener(None, 30)) as server:
        assert heard(server, [b"hello"], seconds=60) == [b"hello"]
        assert not heard(server, [b"hello"], keys=zmq.curve_keypair())
        assert not heard(server, [b"hello"], encrypted=False)
        server._authenticator.stop()
        assert not heard(server, [b"hello"], keys=zmq.curve_keypair())


def test_a_message_of_several_frames_or_beyond_the_limit_is_dropped(monkeypatch):
    monkeypatch.setattr(listener, "MOST_BYTES", 1000)
    with closing(Listener(None, 30)) as server:
        assert heard(server, [b"a", b"b"], [bytes(1000)], seconds=60) == [bytes(1000)]
        assert not heard(server, [bytes(2000)])


def test_the_address_is_private_on_the_loopback_and_has_a_fresh_key(tmp_path):
    folder, addresses = tmp_path / "run", []
    for _ in range(2):
        with served(folder, TABLE), tt.connect(folder):
            path = folder / "server.json"
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            addresses.append(json.loads(path.read_text())["address"])
        assert json.loads(path.read_text())["address"] is None
        path.chmod(0o644)
    (endpoint, _, *first_keys), (_, _, *second_keys) = addresses
    assert endpoint.startswith("tcp://127.0.0.1:")
    assert all(first != second for first, second in zip(first_keys, second_keys, strict=True))


def test_listen_takes_a_host_an_interface_or_a_port():
    with closing(Listener("localhost", 30)) as first:
        port = first.address.endpoint.rpartition(":")[2]
        with pytest.raises(tt.ConfigError, match=f"cannot listen on :{port}: Address already"):
            Listener(f":{port}", 30)
    with closing(Listener(f"lo:{port}", 30)) as second:
        assert second.address.endpoint == f"tcp://127.0.0.1:{port}"
    for text in ("tcp://localhost:5", "localhost:99999"):
        with pytest.raises(tt.ConfigError, match="expected HOST or HOST:PORT"):
            Listener(text, 30)


def test_a_client_without_a_server_is_told_why(tmp_path):
    def refusal(folder, **options):
        with pytest.raises(tt.TrimtabError) as error:
            tt.connect(folder, **{"timeout": 0} | options)
        return str(error.value)

    folder = tmp_path / "run"
    assert "Is that the --out of `trimtab serve`?" in refusal(folder)
    assert "timeout: expected seconds" in refusal(folder, timeout=float("nan"))
    with served(folder, TABLE), tt.connect(folder):
        notice = json.loads((path := folder / "server.json").read_text())
        wrong = [*notice["address"][:3], [key.decode() for key in zmq.curve_keypair()]]
        path.write_text(json.dumps(notice | {"address": wrong}))
        assert "refuses the key" in refusal(folder)
    assert "has stopped" in refusal(folder)
    assert "is not a folder" in refusal(path)
    elsewhere = [notice["address"][0], "node17", *notice["address"][2:]]
    for changes, words in [
        ({}, "If the server was killed, start it again with --resume"),
        ({"address": elsewhere}, "on node17, and listens only there"),
        ({"protocol": 99}, "another version"),
        ({"address": 3}, "was not written by"),
    ]:
        path.write_text(json.dumps(notice | changes))
        assert words in refusal(folder)
