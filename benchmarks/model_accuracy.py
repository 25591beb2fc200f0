"""Compares a device with its arithmetic model, bit for bit, on random and adversarial operands."""

import argparse
import zlib
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.elements import ELEMENT_TYPES
from tracetool.reference import MODELS, Settings, evaluate, model_of
from tracetool.workflows.probe.dispatches import RESULT, matrix_dispatch, vector_dispatch
from tracetool.workflows.probe.fitting import same_results
from tracetool.workflows.probe.operands import KINDS, operands
from tracetool.workflows.suite.device_profile import WORKGROUP_INVOCATIONS, profile_of

F16 = ELEMENT_TYPES["f16"]


def drawn(title, kind, sizes, types):
    return operands(kind, np.random.default_rng(zlib.crc32(f"{title}|{kind}|{sizes[2]}".encode())), sizes, types)


def matrix_cases(info, side):
    profile = profile_of(info)
    shapes = [(each, profile.lanes) for each in profile.products if not each.saturating]
    for each in (each for each in profile.flexible if each.result.kind == "float"):
        if each.scope == "subgroup":
            shapes.append((replace(each, m=2 * each.m, n=2 * each.n, k=2 * each.k), profile.lanes))
        else:
            shapes += [(replace(each, m=m, n=m, k=k), WORKGROUP_INVOCATIONS) for m, k in ((64, 64), (128, 32))]
    for product, invocations in shapes:
        kinds = KINDS if product.result.kind == "float" else ["normal"]
        for kind, k in [*((kind, product.k) for kind in kinds), ("normal", 512), ("positive", 512)]:
            given = drawn(product, kind, (side, side, k), (product.a, product.b, product.c))
            yield str(product), f"{kind}, K = {k}", product.result, matrix_dispatch(product, invocations, given)


def vector_cases(info):
    for type in dict.fromkeys(each.matrix for each in info.vector_products if each.result == F16):
        layouts = ["row-major", "column-major"] * (type == F16) + ["inferencing-optimal", "training-optimal"]
        for layout in layouts:
            for biased, k, n in ((True, 64, 32), (False, 24, 16)):
                title = f"{n}×{k} {type} {layout} matrix · vector" + " + bias" * biased
                for kind in KINDS:
                    given = drawn(title, kind, (128, n, k), (F16, type, F16))
                    yield title, kind, F16, vector_dispatch(given, layout, biased)


def compare(results, model):
    """`results` has each case, followed by the bytes that the device wrote."""
    counts, kinds = defaultdict(Counter), defaultdict(list)
    for title, kind, type, dispatch, written in results:
        modelled = evaluate(dispatch, Settings(bounds=False, model=model)).outputs[RESULT].read()
        same = same_results(modelled.view(type.dtype), written.view(type.dtype))
        counts[title].update(elements=same.size, differ=int((~same).sum()))
        kinds[title] += [kind] * (not same.all())
    for title, count in {**counts, "all": sum(counts.values(), Counter())}.items():
        print(f"{title}: {count['differ']:,} of {count['elements']:,} differ", *kinds[title], sep="; ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--model", choices=MODELS, help="by default, the one that the device's name suggests")
    parser.add_argument("--side", type=int, default=128, help="of each result matrix; a multiple of 128")
    options = parser.parse_args()
    with open_device(options.device) as device:
        info = device.info
        named = model_of(info.recorder("native"))
        if not (options.model or named):
            parser.error(f"no model is known for {info.name}; give one with --model")
        cases = [*matrix_cases(info, options.side), *vector_cases(info)]
        runs = zip(cases, device.run_all([case[-1] for case in cases], RunOptions(native=True)), strict=True)
        results = ((*case, run.outputs[RESULT].read()) for case, run in runs)
        compare(results, MODELS[options.model] if options.model else named.model)


if __name__ == "__main__":
    main()
