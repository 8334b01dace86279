"""The template language, against what jinja2 gave. `./dev parity` checks the recording.

Its first line has the variables. Each other has a template and its text, or null for an error.
"""

import json
from pathlib import Path

import pytest

import oarlock as ol
from oarlock import _core

VARIABLES, *CASES = Path(__file__).with_name("recorded_jinja.jsonl").read_text().splitlines()


@pytest.mark.parametrize("case", CASES, ids=range(2, len(CASES) + 2))
def test_a_template_gives_what_jinja_gives(case):
    source, text = json.loads(case)
    if text is None:
        with pytest.raises(ol.Error, match="line 1 of the chat template"):
            _core.render_template(source, VARIABLES)
    else:
        assert _core.render_template(source, VARIABLES) == text


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% include 'other' %}", "include"),
        ("{% raw %}{% endraw %}", "raw"),
        ("{% for v in xs recursive %}{% endfor %}", "recursive"),
        ("{% set t | trim %}{% endset %}", "filter"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "varargs"),
        ("{{ s | wordwrap }}", "wordwrap"),
        ("{{ s | trim(side=1) }}", "side"),
        ("{{ s is lower }}", "lower"),
        ("{{ s.zfill(3) }}", "zfill"),
        ("{{ lipsum() }}", "lipsum"),
        ("{{ strftime_now('%s') }}", "%s"),
        ("{{ 2 ** 3 }}", r"\*\*"),
        ("{{ '%d' % 3 }}", "%"),
        ("{{ 0x10 }}", "0x"),
        ("{{ 9223372036854775807 + 1 }}", "64 bits"),
        ("{{ 'ΟΔΟΣ' | lower }}", "Σ"),
        ("{{ d.items() }}", "view"),
        ("{{ [namespace()] }}", "namespace"),
        ("{% set g = xs | select %}{{ g | first }}{{ g | list }}", "generator"),
        (
            "{% set ns = namespace() %}{% for v in xs if not ns.a %}{% set ns.a = v %}{% endfor %}",
            "namespace",
        ),
    ],
)
def test_what_is_not_built_is_refused_by_name(source, name):
    with pytest.raises(ol.Error, match=f"line 3 of the chat template: .*{name}.* not supported"):
        _core.render_template("\n{# \n #}" + source, VARIABLES)
