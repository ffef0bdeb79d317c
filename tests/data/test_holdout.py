import random
from collections import Counter
from itertools import pairwise

import pytest

from mcg.data.holdout import hold_out


def held(names, classes=lambda name: {0}):
    shuffled = random.Random(0).sample(names, len(names))
    chosen = {shuffled[position] for position in hold_out(shuffled, list(map(classes, shuffled)))}
    assert chosen == {names[position] for position in hold_out(names, list(map(classes, names)))}
    return chosen


@pytest.mark.parametrize("form", ["{:07}_{:05}_d", "site/flight{}/{}", "clip {} ({})_jpg.rf.a1"])
@pytest.mark.parametrize("count", [12, 40, 300])
def test_flights_stay_whole(form, count):
    lengths = random.Random(count).choices(range(20, 50), k=count)
    flights = [{form.format(n, at) for at in range(length)} for n, length in enumerate(lengths)]
    chosen = held(sorted(set().union(*flights)))
    assert all(flight <= chosen or not flight & chosen for flight in flights)
    assert 0.05 <= len(chosen) / sum(lengths) <= 0.15


@pytest.mark.parametrize("form", ["frame{}", "DJI_{:04}", "{}"])
@pytest.mark.parametrize(("count", "most_cuts"), [(2, 1), (10, 1), (150, 1), (5000, 10)])
def test_one_video_is_cut_in_few_places(form, count, most_cuts):
    names = [form.format(frame) for frame in range(count)]
    chosen = held(names)
    assert len(chosen) == max(1, count // 10)
    assert sum((a in chosen) != (b in chosen) for a, b in pairwise(names)) <= most_cuts


def test_each_of_a_few_long_videos_is_scored():
    chosen = held([f"{video}/{frame}" for video in "abc" for frame in range(1000)])
    assert len(chosen) == 300 and {name[0] for name in chosen} == set("abc")


def test_the_only_image_is_kept_for_training():
    assert not hold_out(["a_jpg.rf.1", "a_jpg.rf.2"], [{0}, {0}])


@pytest.mark.parametrize(
    "sizes",
    [
        {"bus": 50, "car": 40, "truck": 10},
        {"img": 90, "none": 10},
        dict.fromkeys("abcdefghij", 200),
    ],
)
def test_where_names_go_by_class_each_class_is_on_both_sides(sizes):
    def classes(name):
        kind = name.partition("_")[0]
        return set() if kind == "none" else {list(sizes).index(kind)}

    chosen = held([f"{kind}_{i}" for kind, size in sizes.items() for i in range(size)], classes)
    taken = Counter(name.partition("_")[0] for name in chosen)
    assert all(size / 10 <= taken[kind] <= size / 4 for kind, size in sizes.items())


def test_a_class_of_few_flights_joins_val_without_scattering_frames():
    rng, names = random.Random(0), [f"flight{n}/{at}" for n in range(20) for at in range(100)]
    shown = {name: {0, rng.randint(1, 2)} for name in names}
    for name in names[700:800] + names[1000:1100]:
        shown[name] |= {3} if rng.random() < 0.8 else set()
    chosen = held(names, shown.get)
    assert any(3 in shown[name] for name in chosen)
    assert sum((a in chosen) != (b in chosen) for a, b in pairwise(names)) <= 16


@pytest.mark.parametrize("seed", range(20))
def test_a_rare_class_stays_in_training_and_flights_stay_whole(seed):
    rng = random.Random(seed)
    flights = [{f"{n}_{at}" for at in range(rng.randint(20, 40))} for n in range(30)]
    rare = {name: {n + 1} for n in rng.sample(range(30), 10) for name in flights[n]}
    chosen = held(sorted(set().union(*flights)), lambda name: {0} | rare.get(name, set()))
    assert chosen and not chosen & rare.keys()
    assert all(flight <= chosen or not flight & chosen for flight in flights)
