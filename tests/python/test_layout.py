import numpy
import pytest

import muster
from support import ROOT


def numbers(text):
    return tuple(map(int, text.split(",")))


def vectors(keyword):
    lines = (ROOT / "tests/vectors/mesh.txt").read_text().splitlines()
    records = [line.split(" = ") for line in lines if line.startswith(f"{keyword} ")]
    assert records
    return [(inputs.split()[1:], results.split()) for inputs, results in records]


def check(results, expected, function, *arguments):
    if results == ["error"]:
        with pytest.raises(muster.Error):
            function(*arguments)
    else:
        assert function(*arguments) == expected(results), arguments


def indices_of(text):
    return None if text == "*" else [numbers(part) for part in text.split("/")]


def test_unravel_vectors():
    for (shape, rank), results in vectors("unravel"):
        check(results, lambda r: numbers(r[0]), muster.Layout(numbers(shape)).unravel, int(rank))


def test_ravel_vectors():
    for (shape, coord, mode), results in vectors("ravel"):
        ravel = muster.Layout(numbers(shape)).ravel
        check(results, lambda r: int(r[0]), ravel, numbers(coord), mode)


def test_groups_vectors():
    def expected(results):
        return [list(numbers(group)) for group in results]

    for (shape, axes, indices), results in vectors("groups"):
        groups = muster.Layout(numbers(shape)).groups
        check(results, expected, groups, numbers(axes), indices_of(indices))


def test_the_ways_to_write_a_shape_agree():
    for layout in (
        muster.Layout((2, 4), names=("dp", "tp")),
        muster.Layout(numpy.array([-1, 4]), ["dp", "tp"], rank_count=8),
        muster.Layout("dp=*,tp=4", rank_count=8),
    ):
        assert (layout.shape, layout.names, layout.size) == ((2, 4), ("dp", "tp"), 8)


def test_the_ways_to_pick_axes_agree():
    layout = muster.Layout("dp=2,pp=3")
    for axes in "pp", 1, ["pp"], (1,), numpy.int64(1):
        assert layout.groups(axes) == [[0, 1, 2], [3, 4, 5]]
        assert layout.groups(axes, [2, 0]) == layout.groups(axes, [[0, 2]]) == [[0, 2], [3, 5]]
    assert layout.groups("pp{0,2},dp") == layout.groups(["pp", 0], [[0, 2], None]) == [[0, 2, 3, 5]]
    assert layout.place("pp", 5, [0, 2]) == (1, 1)
    assert layout.place("pp", 4, [0, 2]) is None


def test_order_offset_and_arrangement():
    assert muster.Layout((2, 2), first_fastest=True).groups(0) == [[0, 1], [2, 3]]
    assert muster.Layout((2, 2), offset=4).groups(0) == [[4, 6], [5, 7]]
    assert muster.Layout((2, 2), arrangement=[3, 1, 0, 2]).groups(1) == [[3, 1], [0, 2]]


def test_a_part_outlives_its_layout():
    part = muster.Layout("dp=2,cp=2,tp=2").slice(["dp", "cp"], rank=1)
    assert part.groups("cp") == [[1, 3], [5, 7]]
    assert part.flatten("dp,cp", rank=1).names == ("dp_cp",)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: muster.Layout(()), "shape"),
        (lambda: muster.Layout((2, 0)), "0"),
        (lambda: muster.Layout((2, 2**40)), str(2**40)),
        (lambda: muster.Layout((2, 3), rank_count=8), "8"),
        (lambda: muster.Layout((2,), names=("a=2,b",)), "cannot name an axis"),
        (lambda: muster.Layout((2, 2), names=("a",)), "2 axes but there are 1 names"),
        (lambda: muster.Layout((2, 2)).groups("tp"), "tp"),
        (lambda: muster.Layout((2, 2)).groups([-1]), "-1"),
        (lambda: muster.Layout((2, 2)).groups(0, [-1]), "-1"),
        (lambda: muster.Layout((2, 2)).groups(0, []), "ind"),
        (lambda: muster.Layout((2, 2)).groups([0, 1], [[0]]), "each of 2 axes"),
        (lambda: muster.Layout((2, 2)).groups([0, 1], [0, 1]), "a list or None for each"),
        (lambda: muster.Layout("2x2", names=("a", "b")), "its own names"),
        (lambda: muster.Layout((2, 2)).ravel((0, 0), "round"), "raise, wrap, clip"),
        (lambda: muster.Layout((2, 2)).unravel(2**32), "32 bits"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(muster.Error, match=words):
        call()
