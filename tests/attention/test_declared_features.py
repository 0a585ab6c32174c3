"""A feature is declared by its block, and only the families that list it serve it."""

import dataclasses

import pytest

import xqajit
from xqajit.jit.arch import Arch
from xqajit.ops.attention import blocks, features
from xqajit.ops.attention.families import FAMILIES
from xqajit.ops.attention.planner import choose_tiling
from xqajit.ops.attention.shape import AttentionShape
from xqajit.runtime.params import Block, member

WIDE = xqajit.DecodeSpec(64, 96, 1).shape()
FLAGS = [field.name for field in dataclasses.fields(AttentionShape) if field.default is False]


def test_a_new_feature_is_served_only_by_the_families_that_list_it(monkeypatch):
    for table in ("FEATURE_NAMES", "_FEATURES", "_BLOCKS"):
        monkeypatch.setitem(getattr(features, table), Novelty, None)  # so that the declaration is undone
    features.feature("a novelty", lambda shape: shape.group == 96)(Novelty)
    with pytest.raises(xqajit.SpecError, match="wgmma does not serve a novelty; mma does not serve a novelty"):
        choose_tiling(WIDE, Arch(90))
    for name in ("mma", "wgmma"):
        monkeypatch.setattr(FAMILIES[name], "features", FAMILIES[name].features | {Novelty})
        tiling, _ = choose_tiling(WIDE, Arch(90))
        assert tiling.family == name and "float novelty;" in blocks.params_of(tiling).cuda()
    other, _ = choose_tiling(dataclasses.replace(WIDE, group=64), Arch(90))
    assert "novelty" not in blocks.params_of(other).cuda()


class Novelty(Block):
    novelty: float = member("float")


@pytest.mark.parametrize("flag", [flag for flag in FLAGS if flag != "takes_beams"])
def test_each_flag_of_a_shape_turns_a_feature_on(flag):
    """A flag that only a template reads would be served by every family, even by one that ignores it."""
    off, on = (features.features_of(dataclasses.replace(WIDE, **{flag: value})) for value in (False, True))
    assert off < on


def test_a_family_that_is_asked_for_names_the_feature_that_it_lacks():
    with pytest.raises(xqajit.SpecError, match="wgmma does not serve skip_softmax"):
        choose_tiling(dataclasses.replace(WIDE, family="wgmma", skip_softmax=True), Arch(90))
