from dataclasses import replace
from pathlib import Path

import pytest


@pytest.fixture
def saved_file():
    """Written by the first release. Every later one must read it, so never regenerate it."""
    return Path(__file__).with_name("version_1.json")


@pytest.fixture
def saved(saved_file):
    from torchy.stats.saved import load

    return load(saved_file)


@pytest.fixture
def hostile_text():
    return "</script></style></title>\"'><img src=x onerror=document.title='broken'>&amp; {0} é 語"


@pytest.fixture
def hostile(saved, hostile_text):
    """A snapshot with markup in every string."""
    names = ("file", "source", "caller_file", "caller_source", "reason", "op")
    counts = {hostile_text: 3}
    site = replace(saved.sites[0], kernels=counts, **dict.fromkeys(names, hostile_text))
    return replace(
        saved,
        program=hostile_text,
        process=hostile_text,
        flushes=counts,
        unfused_ops=counts,
        rewrites=counts,
        sites=[site],
    )
