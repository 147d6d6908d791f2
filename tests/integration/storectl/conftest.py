import re

import pytest


@pytest.fixture
def screen(store):
    """The lines that a command prints, with times as T and runs of spaces as one."""

    def lines(*words, **options):
        text = re.sub(r"\b[\d.]+ (ms|s|min|h)\b", "T", store.ctl(*words, **options).out)
        return [" ".join(line.split()) for line in text.splitlines()]

    return lines
