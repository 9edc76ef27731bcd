"""Times keras_tok beside its peers, on text files with a paragraph a line.

    python benchmarks/run.py --english a.txt b.txt --code c.py

The peers are installed into environments of their own on the first run.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import huggingface_hub
import report
from cases import (
    BASELINE,
    CASES,
    KERAS_HUB,
    MODELS,
    NATIVE,
    PREVIOUS,
    PROTOS,
    REFERENCE,
    SEMCHUNK,
    SUBJECT,
    TENSORFLOW_TEXT,
    TEXT_SUFFIXES,
    TEXT_VECTORIZATION,
    TRANSFORMERS,
)

DIRECTORY = Path(__file__).parent
TENSORFLOW = ["tensorflow", "numpy<2.6", "sentencepiece"]
# The peers are pinned to the versions whose APIs the benchmark calls.
ENVIRONMENTS = {
    "keras-hub": [
        *TENSORFLOW,
        "tensorflow-text",
        "keras-hub==0.34.*",
        "tokenizers==0.23.*",
    ],
    "reference": [*TENSORFLOW, "tokenizers==0.23.*", "transformers", "jinja2", "semchunk"],
    "native": [*TENSORFLOW, "tokenizers>=1,<2", "tokie==0.3.*", "gigatoken==0.10.*"],
}
IMPLEMENTATIONS = {
    **dict.fromkeys((SUBJECT, BASELINE, PREVIOUS), (None, "subject")),
    **dict.fromkeys((TENSORFLOW_TEXT, TEXT_VECTORIZATION), (None, "peer_tensorflow")),
    KERAS_HUB: ("keras-hub", "peer_keras_hub"),
    **dict.fromkeys((REFERENCE, TRANSFORMERS, SEMCHUNK), ("reference", "peer_reference")),
    **dict.fromkeys(NATIVE, ("native", "peer_native")),
}
MODEL_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
TRAINED_MODELS = ("WordPiece", "byte-pair", "SentencePiece")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--english", nargs="+", required=True, help="files of English text")
    parser.add_argument("--technical", nargs="+", default=[], help="files of technical English")
    parser.add_argument("--other", nargs="+", default=[], help="a long text in other languages")
    parser.add_argument("--scripts", nargs="+", default=[], help="files of text in other scripts")
    parser.add_argument("--code", nargs="+", default=[], help="files of source code")
    parser.add_argument("--train-english", nargs="+", help="files to train on, if not --english")
    parser.add_argument("--train-scripts", nargs="+", help="files to train on, if not --scripts")
    parser.add_argument(
        "--models",
        nargs="+",
        default=[],
        metavar="NAME=PATH",
        help="models that are not on the hub",
    )
    parser.add_argument("--previous", help="another checkout of keras_tok, to time beside this one")
    parser.add_argument("--only", default="", help="a regex; only cases with such a name are run")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
    parser.add_argument("--environments", type=Path, default=DIRECTORY / ".venv-peers")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    return parser.parse_args()


def prepare_environment(environment, root):
    if environment is None:
        return sys.executable
    directory = root / environment
    if not (directory / "installed").exists():
        venv.create(directory, with_pip=True, clear=True)
        install = [
            directory / "bin/python",
            "-m",
            "pip",
            "install",
            "-q",
            *ENVIRONMENTS[environment],
        ]
        subprocess.run(install, check=True)
        (directory / "installed").touch()
    return directory / "bin/python"


def download_model(model):
    for name in (*MODEL_FILES, *PROTOS.values()):
        try:
            path = huggingface_hub.hf_hub_download(MODELS[model], name)
        except huggingface_hub.errors.EntryNotFoundError:
            continue
    return str(Path(path).parent)


class Worker:
    """A process that times one implementation's cases on request."""

    def __init__(self, name, environments, settings):
        environment, module = IMPLEMENTATIONS[name]
        python = prepare_environment(environment, environments)
        self._name, self._log = name, tempfile.TemporaryFile("w+")  # noqa: SIM115
        variables = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"}
        if name == PREVIOUS:
            variables["PYTHONPATH"] = settings["previous"]
        self._process = subprocess.Popen(
            [python, DIRECTORY / "measure.py", module, name, json.dumps(settings)],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def read_result(self):
        for line in self._process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        self._log.seek(0)
        sys.exit(f"{self._name} failed:\n{self._log.read()[-4000:]}")

    def send_line(self, line):
        print(line, file=self._process.stdin, flush=True)

    def close(self):
        self._process.communicate()


def run_round(cases, environments, settings):
    """Yields results. Speed drifts, so all workers set a case up and are then timed in sequence."""
    names_by_case = {
        case: case.list_implementations(with_previous=bool(settings["previous"])) for case in cases
    }
    names = {name for each in names_by_case.values() for name in each}
    workers = {name: Worker(name, environments, settings) for name in names}
    for worker in workers.values():
        worker.read_result()  # It has finished importing.
    for case, names in names_by_case.items():
        for name in names:
            workers[name].send_line((case.baseline if name == BASELINE else case).name)
        ready = [name for name in names if "error" not in workers[name].read_result()]
        for name in ready:
            workers[name].send_line("go")
            yield case.name, name, workers[name].read_result()
    for worker in workers.values():
        worker.close()


def main():
    arguments = parse_arguments()
    local_models = dict(model.split("=", 1) for model in arguments.models)
    cases = [
        case
        for case in CASES
        if re.search(arguments.only, case.name)
        and case.model in (*local_models, *MODELS, *TRAINED_MODELS)
        and (case.text == "mix" or getattr(arguments, case.text))
    ]
    model_names = {each.model for case in cases for each in (case, case.baseline or case)}
    settings = {
        "models": local_models | {m: download_model(m) for m in MODELS if m in model_names},
        **{text: getattr(arguments, text) for text in TEXT_SUFFIXES if text != "mix"},
        "previous": arguments.previous,
        "train_english": arguments.train_english or arguments.english,
        "train_scripts": arguments.train_scripts or arguments.scripts,
    }

    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    for round_index in range(1, arguments.rounds + 1):
        for case_name, implementation, result in run_round(cases, arguments.environments, settings):
            samples[case_name][implementation].append(result)
            print(f"{case_name}, {implementation}: {result}", file=sys.stderr)
        print(f"After round {round_index}:\n{report.format_table(cases, samples)}\n", flush=True)
        if arguments.chart:
            arguments.chart.write_text(report.draw_chart(cases, samples), encoding="utf-8")


if __name__ == "__main__":
    main()
