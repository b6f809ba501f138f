"""Advice is spelt for the front end in use, and users' own words are left alone."""

import ast
from pathlib import Path

import pytest

import likelab as lk
from likelab.cli.main import main
from likelab.inference.runtime import batching
from likelab.models.advice import COMMAND, PYTHON, advice, advising


def test_the_command_rewords_its_advice_but_not_a_name_and_then_python_is_back(tmp_path, capsys):
    (path := tmp_path / "flat.csv").write_text("give yerr\n1\n1\n1\n")
    assert main(["fit", str(path), "--y", "give yerr"]) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert "of give yerr" in text and "or give --yerr" in text
    with pytest.warns(lk.FitWarning, match="or give yerr"):
        lk.fit(lk.Gaussian(), y=[1, 1, 1])


def test_threads_advise_as_their_caller_does(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)
    with advising(COMMAND):
        assert set(batching.in_parallel(lambda _: advice().fix, range(3))) == {"--fix"}


def test_no_message_spells_out_a_call_that_the_command_spells_otherwise():
    calls = PYTHON.intervals, PYTHON.sandwich, PYTHON.compare, PYTHON.bias, PYTHON.posterior, PYTHON.firth, PYTHON.fix
    found = []
    for path in Path(lk.__file__).parent.rglob("*.py"):
        if path.name != "advice.py" and path.parent.name not in ("plot", "textbook"):
            nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
            texts = [node for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings]
            found += [f"{path.name}:{node.lineno}" for node in texts if any(call in str(node.value) for call in calls)]
    assert not found, f"Write these with likelab.models.advice.advice(): {found}"
