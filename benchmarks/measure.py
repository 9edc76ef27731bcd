"""A worker process: reads a case name, sets the case up, waits to start, and answers in JSON."""

import gc
import importlib
import json
import sys

import timing
from cases import CASES, PREVIOUS
from inputs import Inputs


def measure_repeatedly(module, case, inputs, implementation):
    """Repeats a case with a new tokenizer until it has been timed for `MIN_SECONDS`."""
    clock = timing.Clock()
    while True:
        gc.collect()  # Otherwise a pass would include collecting the garbage of earlier ones.
        result = module.measure_case(clock, case, inputs, implementation)
        if not 0 < clock.seconds < timing.MIN_SECONDS:
            return result


def main(module_name, implementation, settings_text):
    module, inputs = importlib.import_module(module_name), Inputs(json.loads(settings_text))
    cases_by_name = {each.name: each for case in CASES for each in (case, case.baseline or case)}
    print("{}", flush=True)
    for line in sys.stdin:
        try:
            result = measure_repeatedly(module, cases_by_name[line.strip()], inputs, implementation)
        except (AttributeError, TypeError, ValueError) as error:
            if implementation != PREVIOUS:
                raise
            result = {"error": str(error)}  # It lacks the feature, or does not support the model.
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
