"""Renders a report as Markdown and as HTML. Both escape all values, so text from a trace stays text."""

import base64
import hashlib
import re
from dataclasses import asdict
from importlib.resources import files

from markupsafe import Markup

from tracetool.workflows.report.content import Content
from tracetool.workflows.templates import environment_of

# Besides Markdown's own marks, trackers act on mentions, references to issues, emoji codes, formulas and addresses.
_ACTIVE = re.compile(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LINKED = re.compile(r"[@#](?=\w)|:(?=[^\s\d])|(?<=www)\.")
_COMMAND = re.compile(r"\\`(tracetool [a-z -]+)\\`")
_WORD_JOINER = "\u2060"


def markdown(content: Content) -> str:
    environment = environment_of(__package__, "templates", finalize=_as_markdown)
    return environment.get_template("report.md.jinja").render(content=content)


def html(content: Content) -> str:
    script = (files(__package__) / "templates/heatmaps.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = environment_of(__package__, "templates", autoescape=True)
    environment.filters["fields"] = asdict
    return environment.get_template("report.html.jinja").render(
        content=content, script=Markup(script), script_hash=script_hash
    )


def _as_markdown(value: object) -> str:
    if isinstance(value, Markup):
        return str(value)
    text = _ACTIVE.sub(r"\\\g<0>", str(value)).translate(_ENTITIES)
    text = _COMMAND.sub(r"`\1`", text)
    return _LINKED.sub(lambda found: found[0] + _WORD_JOINER, text)
