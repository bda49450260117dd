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
def timed(saved):
    """The same report with times, as this release records them."""
    from torchy.stats.model import OpTime, Origin

    origins = [Origin("/home/me/model.py", line, "y = layer(x)", 0.1) for line in range(5)]
    first, *others = (replace(site, cuts=0, origins=origins) for site in saved.sites)
    return replace(
        saved,
        timed_seconds=2.0,
        time_split={"kernels": 0.4, "pytorch": 1.2, "recording": 0.1},
        op_times=[OpTime("aten::mm", 9, 1.2, "this dtype (bfloat16)"), OpTime("mul", 7, 0.4, "")],
        sites=[replace(first, cuts=3, lost_seconds=0.2), *others],
    )


@pytest.fixture
def hostile_text():
    return "</script></style></title>\"'><img src=x onerror=document.title='broken'>&amp; {0} é 語"


@pytest.fixture
def hostile(timed, hostile_text):
    """A snapshot with markup in every string."""
    from torchy.stats.model import OpTime, Origin

    names = ("file", "source", "caller_file", "caller_source", "reason", "op")
    counts = {hostile_text: 3}
    origins = [Origin(hostile_text, 1, hostile_text, 0.5)]
    texts = dict.fromkeys([*names, "function"], hostile_text)
    site = replace(timed.sites[0], kernels=counts, origins=origins, **texts)
    return replace(
        timed,
        op_times=[OpTime(hostile_text, 1, 1.5, hostile_text)],
        program=hostile_text,
        process=hostile_text,
        flushes=counts,
        unfused_ops=counts,
        rewrites=counts,
        sites=[site],
    )
