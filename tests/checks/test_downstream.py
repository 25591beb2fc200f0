import numpy as np

from chain_cases import COMPUTE, SHADER_READ, TRANSFER, Application, whole
from tracetool import check
from tracetool.trace import events
from tracetool.trace.model import Recorder


def test_a_nan_made_of_a_drivers_wrong_result_accuses_no_shader():
    app, device = Application(), Recorder("Some GPU", "some driver")
    x, y, z, nan, negative, own = (app.buffer(each) for each in (4, 0, 0, 0, -4, 0))
    uploaded = events.Dependency(TRANSFER, 0x1000, COMPUTE, SHADER_READ)
    app.events += [events.Update(whole(x)), events.Update(whole(negative)), events.Barrier((uploaded,))]
    app.dispatch("2.0 * x[i]", lambda values: -2 * values, x, y, recorder=device)
    app.double(y, z, recorder=device)
    with np.errstate(invalid="ignore"):
        app.dispatch("sqrt(x[i])", np.sqrt, z, nan, recorder=device)
        app.dispatch("sqrt(x[i] + 1.0)", lambda values: np.sqrt(values + 1), negative, own, recorder=device)
    results = check(app.trace).dispatches
    assert [each.blame for each in results] == ["driver", "none", "none", "shader"]
    assert "the wrong result of dispatch 0" in results[2].notes[0]
    assert [each.kind for each in results[3].findings] == ["nan"]
