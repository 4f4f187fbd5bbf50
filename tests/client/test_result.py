"""A `Result` does what a plain list does, and each pair keeps its attributes."""

import copy
import operator
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonari import Result

FIELDS = {"plan": "table", "version": "7", "unknown": ["x"], "unknown_filtered": 2}


def page(keys, attributes=True):
    result = Result([(key, ord(key) % 3 / 4) for key in keys], **FIELDS)
    result.missing_shards = [1]
    if attributes:
        result.attributes = [{"of": key} for key in keys]
    return result


def assert_in_step(result):
    """Only the keys in lower case were ever given attributes."""
    assert type(result) is Result
    expected = [{"of": key} if key.islower() else {} for key, _ in result]
    assert result.attributes == expected or not (result.attributes or any(expected))
    assert (FIELDS | {"exact": False, "missing_shards": [1]}).items() <= vars(result).items()


def method(name, *arguments, **options):
    return lambda it: getattr(it, name)(*arguments, **options)


def move(source, target):
    return lambda it: it.insert(target, it.pop(source))


places = st.integers(-7, 7)
slices = st.slices(7)
strangers = st.sampled_from([("P", 0.1), ("Q", 0.9)])
others = st.lists(strangers, max_size=3) | st.builds(page, st.text("uvw", max_size=3))
changes = st.one_of(
    st.sampled_from(["reverse", "clear", "pop", "sort"]).map(method),
    st.builds(method, st.just("sort"), key=st.just(operator.itemgetter(1)), reverse=st.booleans()),
    st.builds(method, st.just("pop"), places),
    st.builds(method, st.just("remove"), st.sampled_from(list(page("abc")))),
    st.builds(method, st.just("append"), strangers),
    st.builds(method, st.sampled_from(["insert", "__setitem__"]), places, strangers),
    st.builds(method, st.sampled_from(["extend", "__iadd__"]), others),
    st.builds(method, st.just("__setitem__"), slices, others),
    st.builds(method, st.just("__delitem__"), places | slices),
    st.builds(method, st.just("__imul__"), st.integers(-1, 2)),
    st.builds(move, places, places),
    st.just(lambda it: it.extend(it)),
    st.just(lambda it: random.Random(0).shuffle(it)),
    st.just(lambda it: it.__setitem__(slice(None), sorted(it))),
)


def outcome(change, target):
    try:
        return change(target)
    except (IndexError, ValueError) as error:
        return type(error)


@given(st.sampled_from(["dbeac", "DBEAC"]), st.lists(changes, max_size=6))
def test_attributes_follow_every_change(keys, changes):
    result = page(keys, attributes=keys.islower())
    plain = list(result)
    for change in changes:
        assert outcome(change, result) == outcome(change, plain)
        assert result == plain
        assert_in_step(result)


@pytest.mark.parametrize(
    "make",
    [
        lambda it: it[1:3],
        lambda it: it[::-2],
        lambda it: it + page("uv"),
        lambda it: it + list(page("PQ")),
        lambda it: it * 2,
        lambda it: 2 * it,
        method("copy"),
        copy.copy,
        copy.deepcopy,
        lambda it: pickle.loads(pickle.dumps(it)),
    ],
)
def test_a_list_made_from_a_page_is_a_page_of_its_own(make):
    result = page("dbeac")
    made = make(result)
    assert made == make(list(result))
    assert_in_step(made)
    made.reverse()
    made.unknown.clear()
    assert (result, vars(result)) == (page("dbeac"), vars(page("dbeac")))


def test_a_plain_list_is_still_extended_in_place():
    seen = alias = []
    seen += page("ab")
    assert seen is alias


def test_attributes_that_were_replaced_are_the_ones_that_follow():
    result = page("AB")
    result[:] = list(page("ab"))
    result.attributes = page("ab").attributes
    result[0], result[1] = result[1], result[0]
    assert_in_step(result)
