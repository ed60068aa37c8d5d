"""What shapes a model's replies: its parameters, its address, and a local folder's weights."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from eval_protocol._secrets import REDACTED, header_pairs, is_credential, redact, slow_digest, without_keys
from eval_protocol._spec._identity._marks import DIGEST, Marks, part_name
from eval_protocol.models import digest
from eval_protocol.policies import ADDRESS_VARIABLES, PROVIDERS

WEIGHTS = "the model's folder"
# These decide whether a reply arrives, not what it says, and changing them is how a failed run gets mended.
_OPERATIONAL = {"timeout", "request_timeout", "request_timeout_s", "stream", "max_response_bytes", "max_batch_size"}
_OPERATIONAL |= {"proxy", "ssl_verify", "http_client", "startup_timeout_s", "step_timeout_s", "tool_timeout_s"}
_MODEL_FILES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".json", ".model", ".tiktoken", ".txt", ".jinja", ".py")
_TRAINERS_FILES = re.compile(r"(ep_train|trainer_state|training_args|optimizer|scheduler|scaler|rng_state.*)\.\w+")
_LARGEST_HASHED = 64_000_000
_VARIABLE_PREFIXES = {"bedrock": "AWS", "sagemaker": "AWS", "vertex": "VERTEX"}
_ADDRESS_ENDINGS = ("_BASE", "_URL", "_ENDPOINT", "_HOST", "_REGION", "_REGION_NAME", "_LOCATION", "_API_VERSION")


def reply_identity(params: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Marks that change whenever anything that shapes a reply does, and the names of what could not be compared."""
    marks = Marks()
    mark_replies(marks, params)
    return marks.marks, marks.not_compared


def mark_replies(marks: Marks, params: Mapping[str, Any]) -> None:
    for name, value in redact(params).items():
        setting, given = f"completion_params.{name}", params[name]
        if is_operational(name) or value is None:
            continue
        marks.note_hidden(setting, name, given)
        if name.lower().endswith("headers") and isinstance(given, Mapping | list | tuple):
            mark_headers(marks, setting, given)
        elif value != REDACTED:
            marks.show(setting, value, given)
        elif isinstance(given, str) and not is_credential(name, given):
            marks.marks[setting] = DIGEST + slow_digest(given)
    if params.get("http_client") is not None:
        marks.cannot_compare("completion_params.http_client")
    model = str(params.get("model") or "")
    if model.startswith("hf/"):
        _mark_weights(marks, model.removeprefix("hf/"), pinned=bool(params.get("revision")))
    elif model:
        if address := address_from_environment(params):
            marks.show_address("completion_params.base_url", address)
        _mark_litellm_variables(marks, model.removeprefix("litellm/"), model.startswith("litellm/"))


def is_operational(name: str) -> bool:
    return name in _OPERATIONAL


def mark_headers(marks: Marks, setting: str, headers: Any) -> None:
    """A header may route the request to another model. One that is not known for a key may still be a secret."""
    values: dict[str, list[str]] = {}
    for name, *_, value in header_pairs(headers):
        if value is not None and not is_credential(str(name), str(value)):
            values.setdefault(str(name).lower(), []).append(str(value))
    marks.marks |= {part_name(setting, name): DIGEST + slow_digest(f"{name}{given}") for name, given in values.items()}


def address_from_environment(params: Mapping[str, Any]) -> str | None:
    if str(params.get("model") or "hf/").startswith("hf/") or params.get("base_url") or params.get("api_base"):
        return None
    return ", ".join(os.environ[name] for name in ADDRESS_VARIABLES if os.environ.get(name)) or None


def _mark_litellm_variables(marks: Marks, model: str, forced: bool) -> None:
    """LiteLLM's providers take their addresses from variables that start with their names."""
    provider, slash, _ = model.partition("/")
    if slash and (forced or provider not in PROVIDERS):
        word = provider.partition("_")[0]
        prefix = _VARIABLE_PREFIXES.get(word, word.upper())
        for name in sorted(os.environ):
            if name.startswith(prefix) and name.endswith(_ADDRESS_ENDINGS):
                marks.marks[part_name("the model's address", f"${name}")] = (
                    DIGEST + digest(without_keys(os.environ[name]))[:12]
                )


def _mark_weights(marks: Marks, name: str, *, pinned: bool) -> None:
    """A folder that training writes to keeps its name while the model in it changes."""
    folders = [name]
    with suppress(OSError, ValueError, KeyError, TypeError):
        adapter = json.loads((Path(name).expanduser() / "adapter_config.json").read_bytes())
        folders.append(str(adapter["base_model_name_or_path"]))
        pinned = pinned or bool(adapter.get("revision"))
    versions = []
    for given in folders:
        folder = Path(given).expanduser()
        if folder.is_dir():
            files = [file for file in sorted(folder.iterdir()) if file.suffix in _MODEL_FILES and file.is_file()]
            versions += [[file.name, _version(file)] for file in files if not _TRAINERS_FILES.fullmatch(file.name)]
        elif not pinned:
            marks.cannot_compare(f"the weights of {given} (no revision is given)")
    if versions:
        marks.marks[WEIGHTS] = DIGEST + digest(versions)[:12]


def _version(file: Path) -> object:
    """A large file would take too long to read, so its time stands for it, and a copy counts as a change."""
    stat = file.stat()
    if stat.st_size > _LARGEST_HASHED:
        return [stat.st_size, stat.st_mtime_ns]
    return _content_digest(file.absolute(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _content_digest(file: Path, *_: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
