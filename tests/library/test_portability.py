import re

from xqajit.jit.render import TEMPLATES, environment


def test_no_template_has_a_generic_lambda():
    """NVRTC 12 takes one for a host function, and refuses it."""
    generic = re.compile(r"\]\((?:[^()]|\([^()]*\))*\bauto\b")
    assert generic.search("[&](float (&x)[4], auto* to) {")
    assert not [name for name in environment().list_templates() if generic.search((TEMPLATES / name).read_text())]
