"""The report, opened in a real browser."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest
from systems import pendulum_log, write_log

from eqlctl.report.page import write_report

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="no Chromium on PATH")
PROBE = """<script>onload = () => { document.title = encodeURIComponent(JSON.stringify({
  images: [...document.images].map(image => image.naturalWidth),
  fractions: [...document.querySelectorAll("mfrac")].map(
    f => f.children[1].getBoundingClientRect().top - f.children[0].getBoundingClientRect().top),
  bars: document.querySelectorAll("munder").length,
  tags: [...new Set([...document.querySelectorAll("*")].map(element => element.localName))],
  sources: [...document.querySelectorAll("[src], [href]")].map(element => (element.src || element.href).slice(0, 5)),
  overflow: document.documentElement.scrollWidth - innerWidth,
  text: document.body.textContent,
})) }</script>"""


def opened(page):
    """What the browser made of the page. The page forbids scripts, so the probe goes in ahead of that rule."""
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text("utf-8").replace("<head>", f"<head>{PROBE}"), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={page.parent / 'profile'}"]
    dom = subprocess.run([*command, "--dump-dom", probed.as_uri()], capture_output=True, text=True, timeout=90).stdout
    return json.loads(unquote(re.search("<title>(.*?)</title>", dom)[1]))


def test_swingup_report_shows_everything_offline(cli, tmp_path):
    assert cli("swingup", "--seconds", 3, "--out", tmp_path)[0] == 0
    page = opened(tmp_path / "report.html")
    assert len(page["images"]) == 7 and min(page["images"]) > 300 and set(page["sources"]) == {"data:"}
    assert page["bars"] == 12 and min(page["fractions"]) > 5 and page["overflow"] <= 0
    assert "Success" in page["text"]


def test_column_names_stay_text(cli, tmp_path):
    angle, rate = "<script>alert(1)</script>", r"$\bad{x$ <b>&amp; 角"
    log = write_log(tmp_path / "log.csv", pendulum_log(150), f"t,{angle},{rate},u")
    columns = "--time", "t", "--states", f"{angle},{rate}", "--inputs", "u", "--angles", angle
    assert cli("fit", log, *columns, "--out", tmp_path / "model.json")[0] == 0
    page = opened(tmp_path / "model.report.html")
    assert angle in page["text"] and rate in page["text"] and "b" not in page["tags"]
    assert "<script" not in (tmp_path / "model.report.html").read_text("utf-8")


def test_mechanism_is_typeset_by_its_parts(mechanism, tmp_path):
    write_report(tmp_path / "report.html", mechanism, [])
    assert opened(tmp_path / "report.html")["bars"] == len(mechanism.record.constants)
