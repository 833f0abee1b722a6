import os
import re
import signal
import threading
import time

import pyarrow.fs
import pytest
import servers

from thawtune import StorageError
from thawtune.trainables.io import storage
from thawtune.trainables.io.storage import Folder


@pytest.fixture(scope="module")
def bucket():
    with servers.s3() as started:
        yield Folder(f"{started.address}/run")


@pytest.mark.slow
def test_a_write_that_raises_half_way_publishes_nothing(bucket):
    def pieces():
        yield b"half"
        raise ValueError

    bucket.write_pieces("old", lambda: [b"who", b"le"])
    bucket.write_pieces("empty", list)
    for name in ("old", "new"):
        with pytest.raises(ValueError):
            bucket.write_pieces(name, pieces)
    assert (bucket.sizes(), bucket.read("old")) == ({"old": 5, "empty": 0}, b"whole")


@pytest.mark.slow
@pytest.mark.parametrize("seconds_to_start", [0, 0.2])
def test_ctrl_c_during_a_write_waits_for_a_whole_object(bucket, monkeypatch, seconds_to_start):
    def interrupting(pieces):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)
        yield from pieces

    def start_slowly(thread):
        start(thread)
        time.sleep(seconds_to_start)

    folder = Folder(f"{bucket.location}-{seconds_to_start}")
    write, start = storage._write_stream, threading.Thread.start
    monkeypatch.setattr(
        storage, "_write_stream", lambda fs, path, pieces: write(fs, path, interrupting(pieces))
    )
    monkeypatch.setattr(threading.Thread, "start", start_slowly)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        folder.write("record", b"whole")
    signal.signal(signal.SIGINT, before)
    assert folder.read("record") == b"whole"


@pytest.mark.slow
def test_a_write_is_one_request(bucket, caplog):
    with caplog.at_level("INFO", "werkzeug"):
        Folder(f"{bucket.location}3").write("record", b"whole")
    assert [re.search("GET|HEAD|PUT|POST", message)[0] for message in caplog.messages] == ["PUT"]


@pytest.mark.slow
def test_a_write_to_no_bucket_fails(bucket):
    with pytest.raises(StorageError, match="no-such-bucket"):
        Folder("s3://no-such-bucket/run").write("record", b"whole")


@pytest.mark.parametrize(("found", "used"), [("ap-south-1", "ap-south-1"), (None, "eu-west-1")])
def test_a_buckets_own_region_goes_before_the_environments(monkeypatch, found, used):
    def resolve(name):
        if found is None:
            raise OSError("no answer")
        return found

    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", resolve)
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", lambda **settings: settings["region"])
    assert storage._bucket.__wrapped__("photos") == used
