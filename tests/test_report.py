"""The HTML report as a file, and in a real browser."""

import errno
import json
from pathlib import Path

import matplotlib.style
import numpy as np
import pytest

import likelab as lk

ROUTES = ["analytic", "autodiff", "hessian", "simulation"]
X_NAME, Y_NAME = "<b>x</b>", "cost_$ & <script>$"


def compared(y):
    data = {X_NAME: np.linspace(0, 1, 28), Y_NAME: y}
    return lk.compare(lk.fit(lk.Linear(), data=data, x=[X_NAME], y=Y_NAME), routes=ROUTES, seed=7)


@pytest.fixture(scope="module")
def reports():
    x, noise = np.linspace(0, 1, 28), np.random.default_rng(0).normal(size=28)
    with pytest.warns(lk.FitWarning):
        failed = compared(np.ones(28))
    return {"good": compared(x + noise), "misspecified": compared(40 * x**2 + noise), "failed": failed}


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize(
    ("name", "verdict", "heading"),
    [
        ("good", ["the routes agree", "no alarm. Tested"], "What to quote"),
        ("misspecified", ["the routes agree", "IN DOUBT (curvature"], "in doubt"),
        ("failed", ["FAILED. The fit is unbounded", "not tested"], "in doubt"),
    ],
)
def test_the_page_in_a_browser(browser, reports, tmp_path, name, verdict, heading, width):
    address = reports[name].save(tmp_path / "report.html").as_uri()
    page, requests = browser.new_page(viewport={"width": width, "height": 740}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    lines = page.locator(".verdict")
    assert all(words in text for words, text in zip(verdict, lines.all_inner_texts(), strict=True))
    assert lines.last.bounding_box()["y"] < 740
    assert heading in page.inner_text("#quote h2")
    assert f"{Y_NAME} against {X_NAME}" in page.inner_text("h1") and X_NAME in page.inner_text("#quote table")
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.images.length > 0 && [...document.images].every(image => image.naturalWidth > 300)")
    assert f"likelab {lk.__version__}" in page.inner_text("#repeat") and "Seed\n7" in page.inner_text("#repeat")
    page.close()


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_report_whole(reports, tmp_path, monkeypatch, fault):
    path, begun = tmp_path / "report.json", []
    path.write_text("earlier")

    def write_half(file, content, write=Path.write_bytes):
        begun.append(write(file, content[: len(content) // 2]))
        raise fault

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(type(fault)):
        reports["good"].save(path)
    assert begun[0] > 0 and path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_the_page_does_not_take_a_dark_style(reports, tmp_path):
    plain = reports["failed"].save(tmp_path / "plain.html").read_text()
    with matplotlib.style.context("dark_background"):
        assert "data:image/png" in plain and reports["failed"].save(tmp_path / "dark.html").read_text() == plain


def test_a_json_name_saves_json_and_a_missing_folder_is_named(reports, tmp_path):
    assert json.loads(reports["failed"].save(tmp_path / "report.json").read_text())["status"] == "unbounded"
    with pytest.raises(FileNotFoundError, match=r"absent.report\.json"):
        reports["good"].save(tmp_path / "absent" / "report.json")
