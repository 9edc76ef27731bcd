"""A build hook that stops `pip install` on an unsupported Python version, with instructions."""

import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FIRST_WITHOUT_TENSORFLOW = (3, 15)


class CheckPython(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.version_info >= FIRST_WITHOUT_TENSORFLOW:
            sys.exit(
                "keras_tok needs TensorFlow, which has no build for Python "
                f"{sys.version_info.major}.{sys.version_info.minor} yet. Use Python 3.14:\n\n"
                "    python -m pip install uv\n"
                "    python -m uv venv --python 3.14 --seed && source .venv/bin/activate\n\n"
                "Then run the same install command again."
            )
