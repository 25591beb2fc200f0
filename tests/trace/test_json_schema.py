import json

import jsonschema
import pytest
import yaml

from support import ROOT, gemm
from tracetool import Trace, write_trace
from tracetool.trace.schema import json_schema

PUBLISHED = json.loads((ROOT / "docs/trace.schema.json").read_text())


def as_json(text):
    return json.loads(json.dumps(yaml.safe_load(text)))


def test_the_published_schema_is_the_models():
    assert json.loads(json.dumps(json_schema())) == PUBLISHED, (
        "python -m tracetool.trace.schema > docs/trace.schema.json"
    )


def test_it_takes_hand_written_and_written_traces_and_catches_a_slip(tile, tmp_path):
    write_trace(Trace((gemm(),) * 6), tmp_path / "t")
    documented = (ROOT / "docs/format.md").read_text().split("```yaml")[1].split("```")[0]
    for text in (documented, (tile / "trace.yaml").read_text(), (tmp_path / "t/trace.yaml").read_text()):
        jsonschema.validate(as_json(text), PUBLISHED)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(as_json(text.replace("binding:", "bindng:")), PUBLISHED)
