"""The real hub client and its cache, against a stand-in hub on this machine."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from tiny_models import tiny_model

from icgeom.model import Model, describe

NAME = "owner/tiny"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    commits = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, file = self.path.partition(f"/{NAME}/resolve/")[2].partition("/")
            commit = list(commits)[-1] if revision == "main" else revision
            content = commits.get(commit, {}).get(file)
            self.send_response(404 if content is None else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            if content is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    def push(seed):
        tiny_model(seed=seed).save_pretrained(tmp_path / "upload")
        commit = f"{len(commits) + 1:040x}"
        commits[commit] = {file.name: file.read_bytes() for file in (tmp_path / "upload").iterdir()}
        return commit

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        # transformers keeps one client, which must not take this address on to later tests.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("icgeom.model.describing.find_tokenizer", lambda files: None)  # It would list the files.
        offline = lambda value: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", value)  # noqa: E731
        offline(False)
        yield SimpleNamespace(push=push, offline=offline)
        server.shutdown()


def test_a_commit_with_the_same_files_is_the_same_model(hub, tmp_path):
    first = hub.push(seed=0)
    assert Model.load(NAME).info.revision == first
    for link in (tmp_path / "cache").glob("*/snapshots/*/*"):  # As on Windows, or through Xet: no name is an etag.
        link.resolve().replace(link)
    second = hub.push(seed=0)
    assert describe(NAME).revision == Model.load(NAME).info.revision == first
    assert describe(NAME, revision=second).revision == second


def test_new_weights_are_a_new_model_and_describing_them_leaves_the_old_ones_usable_offline(hub):
    first = hub.push(seed=0)
    Model.load(NAME)
    second = hub.push(seed=1)
    assert describe(NAME).revision == second
    hub.offline(True)
    assert Model.load(NAME).info.revision == first
    with pytest.raises(ValueError, match="Revision 'step100' of model 'owner/tiny' was not found in the local cache"):
        describe(NAME, revision="step100")
    hub.offline(False)
    assert Model.load(NAME).info.revision == second
    hub.offline(True)
    assert Model.load(NAME).info.revision == second
