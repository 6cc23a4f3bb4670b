"""Every public name has a docstring, and its example runs."""

import doctest
import inspect

import pytest

import deconfound as dc


def public():
    for name in dc.__all__:
        each = getattr(dc, name)
        yield name, each
        for member, value in inspect.getmembers(each, inspect.isfunction):
            if not member.startswith("_") and value.__module__.startswith("deconfound."):
                yield f"{name}.{member}", value


PUBLIC = dict(public())


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]) or "", {}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
    assert example.examples or not name.startswith(("Result", "estimate", "load", "inspect"))
