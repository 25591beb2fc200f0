"""Jinja environments whose compiled templates stay in the user's cache, since compiling takes longer than rendering."""

import marshal
from importlib.util import MAGIC_NUMBER
from typing import Any

import jinja2

from tracetool.disk_cache import cached


def environment_of(package: str | None, folder: str, **options: Any) -> jinja2.Environment:
    assert package
    loader = _CachingLoader(package, folder)
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, **options)


class _CachingLoader(jinja2.PackageLoader):
    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> jinja2.Template:
        source, *_ = self.get_source(environment, name)
        options = environment.autoescape, environment.keep_trailing_newline, bool(environment.finalize)
        key = f"{jinja2.__version__} {MAGIC_NUMBER!r} {options} {name}\n{source}"
        code = cached("templates", key, lambda: marshal.dumps(environment.compile(source, name)))
        return environment.template_class.from_code(environment, marshal.loads(code), globals or {})
