"""Sending a job to NDIF: its key, its place in the queue, and failures that pass."""

import os
import re
import time
from collections.abc import Callable
from typing import Any

from icgeom.errors import InputError
from icgeom.model import remote as _remote

_KEY_VARIABLE = "NDIF_API_KEY"
_PAUSES = (10, 60, 180)  # Seconds before each further try.
_PASSING = re.compile(r"try again|timed out|connection (reset|to remote host was lost)|\b50[234]\b", re.IGNORECASE)


class NdifError(InputError):
    """`passing` says that the service failed, and that nothing is known of the job itself."""

    passing = False


def api_key() -> str:
    if key := os.environ.get(_KEY_VARIABLE, "").strip():
        return key
    raise InputError(f"NDIF needs a key. Get one from https://ndif.us and set the variable {_KEY_VARIABLE}.")


class Client:
    """Runs jobs on one hosted model. With no `say`, nnsight shows their progress in its own way."""

    def __init__(self, model: Any, name: str) -> None:
        self._model, self._name, self._status = model, name, ""
        self.say: Callable[[str], None] | None = None

    def run(self, anatomy: dict[str, Any], passes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        key = api_key()
        for pause in (*_PAUSES, None):
            try:
                return _remote.run_job(self._model, anatomy, passes, backend=self._backend(key))
            except Exception as error:  # The hub, HTTP, the websocket and the server share no error type.
                lines = str(error).replace(key, "<key>").strip().splitlines() or [type(error).__name__]
            passing = bool(_PASSING.search(lines[-1]))  # A server's cause is its last line.
            if not passing or pause is None:
                break
            self._show(f"{lines[-1]} Trying again in {pause} s.")
            time.sleep(pause)
        # Raised out here, so that no chained traceback can show the key.
        remedy = f"Check the connection, {_KEY_VARIABLE}, and that nnsight.status() lists the model."
        if "out of memory" in " ".join(lines).lower():
            remedy = "The server leaves a job little memory beside the weights. Lower `length`."
        failure = NdifError(f"NDIF could not run {self._name}: {lines[-1]} {remedy}")
        failure.passing = passing
        raise failure

    def _backend(self, key: str) -> Any:
        from nnsight.intervention.backends.remote import RemoteBackend

        # The key goes to this job alone: nnsight's own config could save it to a file.
        backend = RemoteBackend(self._model.to_model_key(), api_key=key, env=self._model._remoteable_get_env())
        if self.say:  # nnsight's spinner would fight the run's progress bar.
            backend.display.enabled, backend.display.update = False, self._on_response
        return backend

    def _on_response(self, response: Any) -> None:
        if response.status.name in ("QUEUED", "PROVISIONING", "DEPLOYING"):
            self._show(response.description or response.status.name.capitalize())

    def _show(self, status: str) -> None:
        if self.say and status != self._status:
            self.say(f"NDIF: {status}")
        self._status = status
