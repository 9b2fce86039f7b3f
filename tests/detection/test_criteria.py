import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.detection.criteria import Criteria, class_thresholds, parse_conf
from darkparse.errors import ModelError

NAMES = ("cat", "dog", "tench, Tinca", "dont_show_tail")
NEVER = math.inf


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("0.3", 0.3),
        ("0", 0),
        ("0.25,dog=0.6", {"*": 0.25, "dog": 0.6}),
        (" traffic light = .5 , 0.1, ", {"*": 0.1, "traffic light": 0.5}),
        ("tench, Tinca=1,3=0", {"tench, Tinca": 1, "3": 0}),
    ],
)
def test_the_text_form(text, meaning):
    assert parse_conf(text) == meaning


@pytest.mark.parametrize(
    "text", ["", "25", "nan", "dog", "dog=", "=0.5", "dog=high", "dog,0.5", "0,25", "0,1", "dog=0,5", "a=1,a=0", "25%"]
)
def test_text_that_is_no_threshold(text):
    with pytest.raises(ValueError, match="threshold"):
        parse_conf(text)


@given(st.dictionaries(st.text("ab ,=", max_size=5).map("x{}y".format), st.floats(0, 1), min_size=1))
def test_any_thresholds_survive_being_typed(thresholds):
    assert parse_conf(",".join(f"{name}={value}" for name, value in thresholds.items())) == thresholds


@pytest.mark.parametrize(
    ("conf", "classes", "thresholds"),
    [
        (np.float32(0.5), None, (0.5, 0.5, 0.5, NEVER)),
        ({"DOG": 0.6}, None, (0.25, 0.6, 0.25, NEVER)),
        ({"*": 0.1, np.int64(0): 0.7}, None, (0.7, 0.1, 0.1, NEVER)),
        ("0.1,tench, Tinca=0.9", [2, "dont_show_tail"], (NEVER, NEVER, 0.9, 0.1)),
        ({"cat": 0.6}, [], (NEVER,) * 4),
    ],
)
def test_each_class_gets_its_threshold(conf, classes, thresholds):
    assert class_thresholds(NAMES, conf, classes) == thresholds


@pytest.mark.parametrize("conf", [{"cow": 0.5}, {"dog": 60}, {"dog": "high"}, [0.1, 0.2], None, "dog"])
def test_wrong_thresholds_are_refused(conf):
    with pytest.raises(ModelError):
        class_thresholds(NAMES, conf, None)


def test_lowering_brings_back_no_class():
    assert Criteria((0.05, 0.6, NEVER), 0.45, 0.5, True).lowered_to(0.1).thresholds == (0.05, 0.1, NEVER)


def test_a_typed_accent_matches_one_that_is_encoded_apart():
    assert class_thresholds(["cafe", "cafe\u0301"], {"caf\xe9": 0.5}, None) == (0.25, 0.5)
