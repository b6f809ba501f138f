"""The textbook's claims hold, planted faults break them, and the page shows both."""

import numpy as np
import pytest
from PIL import Image

import likelab as lk
from likelab.comparisons.textbook import course, flexibility, gaussian, polynomial, reproduce
from likelab.comparisons.textbook.records import Claim, on_average, within


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textbook") / "not yet made"
    return reproduce(folder), folder


@pytest.mark.parametrize("section", course.LESSONS)
def test_every_claim_holds(book, section):
    claims = book[0][book[0]["section"] == section]
    assert len(claims) and claims["passed"].all(), claims.to_string()
    # A claim holds for nothing if its tolerance is as large as the effect that it states.
    assert (claims["tolerance"] < np.where(claims["theory"] == 0, 0.01, 0.15 * claims["theory"].abs())).all()


def test_there_are_twelve_different_figures(book):
    files = sorted(book[1].glob("*.png"))
    assert [int(file.name[:2]) for file in files] == list(range(1, 13))
    pixels = [np.asarray(Image.open(file).convert("L")) for file in files]
    assert all(image.std() > 10 for image in pixels) and len({image.tobytes() for image in pixels}) == 12


def variance_as_error_bar(predict):
    return lambda *args: predict(*args).eval("upper = mean + stderr**2")


def no_noise_in_a_new_observation(predict):
    return lambda *args: predict(*args).eval("obs_upper = upper")


def covariance_of_the_unbiased_variance(_):
    return lambda fit, method: fit.cov


def noise_two_percent_too_large(simulate):
    return lambda model, truth, **rest: simulate(model, truth=truth | {"sigma": 1.02 * truth["sigma"]}, **rest)


def constant_left_out(loglik):
    return lambda fit, **values: loglik(fit, **values) + fit.n / 2 * np.log(2 * np.pi)


@pytest.mark.parametrize(
    ("name", "fault", "lesson", "claim"),
    [
        ("predict", variance_as_error_bar, flexibility.bands, "The curve's band"),
        ("predict", no_noise_in_a_new_observation, flexibility.bands, "A new observation's band"),
        ("covariance", covariance_of_the_unbiased_variance, polynomial.least_squares, "cov(w)"),
        ("simulate", noise_two_percent_too_large, polynomial.sampling, "cov(ŵ) ="),
        ("loglik", constant_left_out, gaussian.moments, "The density integrates"),
    ],
)
def test_a_planted_fault_fails_its_claim(monkeypatch, name, fault, lesson, claim):
    monkeypatch.setattr(lk, name, fault(getattr(lk, name)))
    assert not next(item for item in lesson(0) if isinstance(item, Claim) and item.claim.startswith(claim)).passed


def test_a_tolerance_is_five_standard_errors_and_one_bad_entry_fails_an_array():
    assert on_average("", 0.5, [0, 1] * 50).tolerance == pytest.approx(5 * 0.5 / np.sqrt(99))
    assert within("", [1, 200], [1.5, 205], [0.1, 10], "")[1:4] == (1, 1.5, 0.1)
    assert not within("", [1, 2], [1, np.nan], 1, "").passed


def test_a_failed_claim_heads_the_page(monkeypatch, tmp_path):
    monkeypatch.setattr(course, "LESSONS", {"Moments": gaussian.moments})
    monkeypatch.setattr(lk, "loglik", constant_left_out(lk.loglik))
    assert (~reproduce(tmp_path)["passed"]).sum() == 4
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "4 of 8 claims failed" in page and page.count(">FAIL<") == 4


def test_a_bad_seed_or_folder_is_refused_at_once(tmp_path):
    with pytest.raises(lk.ModelError, match="seed"):
        reproduce(tmp_path / "new", seed=-1)
    assert not (tmp_path / "new").exists()
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        reproduce(tmp_path / "file")


def test_the_page_in_a_browser(browser, book):
    claims, folder = book
    for width in (1280, 360):
        page = browser.new_page(viewport={"width": width, "height": 740}, offline=True)
        page.goto((folder / "index.html").as_uri())
        assert page.inner_text(".verdict") == f"All {len(claims)} claims hold."
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 12
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        verdicts = page.locator("[data-column=Verdict]")
        assert verdicts.all_inner_texts() == ["pass"] * len(claims)
        assert max(verdicts.evaluate_all("cells => cells.map(c => c.getBoundingClientRect().right)")) <= width
        shown = np.array(page.locator("[data-column=Measured]").all_inner_texts(), float)
        assert shown == pytest.approx(claims["measured"].to_numpy(), rel=1e-3)
