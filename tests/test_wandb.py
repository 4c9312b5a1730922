"""Weights & Biases, offline and against a server of the test's own that refuses everyone."""

import json
import signal
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from test_long_runs import SHORT, before_row

from alula.errors import AlulaError, StoppedError
from alula.train.run import Run
from alula.train.trainer import train


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        self.send_error(401)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.delenv("WANDB_MODE", raising=False)
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name))
        yield server
        import wandb

        wandb.teardown()
        server.shutdown()


def history(path):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, in which a record may come in parts."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):
            record, parts = Record.FromString(parts), b""
            if record.HasField("history"):
                yield {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}


def test_an_offline_run_that_is_resumed_logs_each_step_once_and_sends_nothing(server, tmp_path):
    settings, run = SHORT | {"steps": 24_576, "checkpoints": 1, "wandb": {"mode": "offline"}}, tmp_path / "run"
    with before_row(3, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(StoppedError):
        train(settings, run)
    train({}, run, resume=True)
    (record,) = run.glob("wandb/offline-run-*/*.wandb")
    logged = [(row["_step"], row["train/entropy"]) for row in history(record)]
    assert logged == [(row["step"], row["train/entropy"]) for row in Run(run).metrics()] and len(logged) == 6
    assert not server.paths


def test_online_never_becomes_offline(server, tmp_path, monkeypatch):
    settings = SHORT | {"wandb": {"mode": "online"}}
    with pytest.raises(AlulaError, match=r"Weights & Biases: .*wandb.mode=offline"):
        train(settings, tmp_path / "run")
    assert "/graphql" in server.paths
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(AlulaError, match="contradicts WANDB_MODE=offline"):
        train(settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()
