"""The versioned JSON form: writing it, and checking it when it is read back."""

import json
from dataclasses import MISSING, Field, asdict, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from torchy.stats.display import Snapshot
from torchy.stats.figures import printable

FORMAT = "torchy-report"
VERSION = 1
_LARGEST_NUMBER = 2**64
_MOST_LENGTH_BUCKETS = 64
_EXPECTED = {
    str: "a string",
    int: "a count",
    float: "a time in seconds",
    list: "a list",
    dict: "an object",
}


class ReportError(Exception):
    """A report cannot be read or written. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def render_json(snapshot: Snapshot) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, **asdict(snapshot)}, indent=1) + "\n"


def load(path: Path) -> Snapshot:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ReportError(
            f"{path} is damaged, or was not saved with --report FILE.json: {error}"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ReportError(f"{path} is not a Torchy report; save one with --report FILE.json")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ReportError(f"{path} is damaged: it has no valid version")
    if version > VERSION:
        raise ReportError(
            f"{path} has format version {version}, which is newer than this Torchy reads "
            f"(version {VERSION}); upgrade Torchy"
        )
    try:
        snapshot: Snapshot = _convert(document, Snapshot, "report")
    except ValueError as error:
        raise ReportError(f"{path} is damaged: {error}") from None
    if len(snapshot.trace_lengths) > _MOST_LENGTH_BUCKETS:
        raise ReportError(f"{path} is damaged: report.trace_lengths is too long")
    return snapshot


def _convert(value: Any, annotation: Any, where: str) -> Any:
    """Check a JSON value against a field's type. Unknown keys are ignored."""
    if isinstance(annotation, UnionType):  # With None, which is then the default.
        annotation = get_args(annotation)[0]
    kind = dict if is_dataclass(annotation) else get_origin(annotation) or annotation
    if not _is_a(value, kind):
        raise ValueError(f"{where} should be {_EXPECTED[kind]}")
    if isinstance(annotation, type) and is_dataclass(annotation):
        members = {
            member.name: _convert(value.get(member.name), member.type, f"{where}.{member.name}")
            for member in fields(annotation)
            if value.get(member.name) is not None or _is_required(member)
        }
        return annotation(**members)
    if kind is list:
        (element,) = get_args(annotation)
        return [_convert(item, element, f"{where}[{index}]") for index, item in enumerate(value)]
    if kind is dict:
        _, element = get_args(annotation)
        return {key: _convert(item, element, f"{where}.{key}") for key, item in value.items()}
    return value


def _is_required(member: Field[Any]) -> bool:
    return member.default is MISSING and member.default_factory is MISSING


def _is_a(value: Any, kind: type) -> bool:
    if kind in (int, float):
        return type(value) in (int, kind) and 0 <= value < _LARGEST_NUMBER
    return isinstance(value, kind)
