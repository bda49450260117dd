"""The HTML form, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from torchy.stats.compare import compare
from torchy.stats.page import render_comparison, render_page

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""

# The report allows no script but its own, so another page drives it through a frame.
DRIVER = """<!DOCTYPE html><meta charset="utf-8">
<iframe src="report.html" width="%d" height="800"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const click = (name) => all("th button").find((button) => button.textContent == name).click();
  document.querySelector("pre").textContent = JSON.stringify((() => { %s })());
}</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@pytest.fixture
def browse(tmp_path):
    def run(page, script, width=1100):
        (tmp_path / "report.html").write_text(page, encoding="utf-8")
        (tmp_path / "driver.html").write_text(DRIVER % (width, script), encoding="utf-8")
        command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")
        command.append((tmp_path / "driver.html").as_uri())
        plain = os.environ | {"LD_PRELOAD": ""}  # Chromium hangs with a sanitizer's runtime.
        dump = subprocess.run(
            command, env=plain, capture_output=True, timeout=120, check=True
        ).stdout
        return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dump.decode())[1]))

    return run


def test_sites_sort_and_charts_are_drawn(browse, saved):
    script = """
      const seen = {start: texts(".place .source")};
      const column = (n) => texts(`tbody td:nth-child(${n})`);
      click("Flushes"); seen.descending = column(3);
      click("Flushes"); seen.ascending = column(3);
      click("Reason"); seen.reasons = texts("tbody .badge");
      seen.sorted = texts("th:not([aria-sort=none])");
      seen.drawn = [".bars .meter span", ".stack span", ".histogram .bar"].map((selector) =>
        all(selector).some((bar) => bar.offsetWidth > 10 && bar.offsetHeight > 5));
      seen.kernels = texts("details code");
      seen.links = all("[src], [href]").length;
      return seen;"""
    seen = browse(render_page(saved), script)
    counts = [f"{count:,}" for count in sorted(site.count for site in saved.sites)]
    assert seen["start"] == [site.source for site in saved.sites]
    assert seen["ascending"] == counts and seen["descending"] == counts[::-1] != counts
    assert seen["reasons"] == sorted(site.reason for site in saved.sites)
    assert seen["sorted"] == ["Reason"]
    assert seen["drawn"] == [True, True, True]
    assert set(seen["kernels"]) == {label for site in saved.sites for label in site.kernels}
    assert seen["links"] == 0


@pytest.mark.parametrize("form", ["page", "comparison", "notebook"])
def test_hostile_text_stays_text_and_fits_a_phone(browse, saved, hostile, hostile_text, form):
    hostile = replace(hostile, sites=[replace(hostile.sites[0], file=hostile_text + "x" * 300)])
    pages = {
        "page": render_page(hostile),
        "comparison": render_comparison(compare(saved, hostile, hostile_text, hostile_text)),
        "notebook": f'<!DOCTYPE html><meta charset="utf-8">{hostile._repr_html_()}',
    }
    script = """return {
      images: all("img").length, title: page.title, code: texts("code"),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth};"""
    seen = browse(pages[form], script, width=400)
    assert seen["images"] == 0 and seen["title"] != "broken"
    assert hostile_text in seen["code"] and hostile.sites[0].location in seen["code"]
    assert seen["overflow"] == 0


@pytest.mark.parametrize("width", [360, 1100])
def test_times_and_advice_come_first_and_need_no_sideways_scrolling(browse, timed, width):
    script = """return {
      titles: texts("h2"), findings: texts(".findings dt"),
      scrolls: all(".scrolls").some((box) => box.scrollWidth > box.clientWidth)};"""
    seen = browse(render_page(timed), script, width)
    assert seen["titles"][1:4] == [
        "What to do next",
        "Ops and kernels, by time",
        "Flushes that cost fusion",
    ]
    assert seen["findings"] == ["60%", "10%"] and not seen["scrolls"]
