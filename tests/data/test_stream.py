"""The streamed order, and what reading it asks of shards and servers."""

from collections import Counter
from contextlib import closing
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcg.data.dataset import open_dataset
from mcg.data.loading.augment_group import Grouping
from mcg.data.loading.order import SLOT_BYTES, StreamOrder, parts
from mcg.data.loading.stream import stream_steps
from mcg.data.scenes import write_scenes
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from tests.data.server import serving


class Numbers:
    """A split whose samples are their own positions. It notes what is opened and what is read."""

    def __init__(self):
        self.opened, self.read = [], []

    def stream(self, positions):
        self.opened.append(positions)
        for position in positions:
            self.read.append(position)
            yield position


def taken(split, order, slots, first, steps):
    with closing(stream_steps(split, order, slots, first)) as stream:
        return {at: sample for placed in islice(stream, steps) for at, sample in placed.items()}


def short_runs(sizes, seed, batch):
    return StreamOrder(sizes, seed, batch, sample_bytes=SLOT_BYTES // 4)


shapes = given(
    st.lists(st.integers(1, 30), min_size=1, max_size=12),
    st.integers(0, 99),
    st.integers(1, 20),
    st.integers(1, 5),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@shapes
def test_any_ranks_see_each_image_once_an_epoch_and_resume_exactly(sizes, seed, batch, ranks):
    order, images = short_runs(sizes, seed, batch), sum(sizes)
    steps = -(-2 * images // batch)
    whole = taken(Numbers(), order, range(batch), 0, steps)
    first, second = ([whole[at + images * epoch] for at in range(images)] for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(images))
    assert images < 3 * batch + 12 or first != second
    assert all(order[at] == whole[at] for at in range(0, 2 * images, 7))

    start, resumed = seed % steps, {}
    for slots in parts(batch, min(ranks, batch)):
        resumed |= taken(Numbers(), order, slots, start, steps - start)
    assert resumed == {at: image for at, image in whole.items() if at >= start * batch}


@pytest.mark.parametrize("sizes", [[900], [500, 400], [100] * 9, [10] * 90, [700, 9, 9, 182]])
@pytest.mark.parametrize("ranks", [1, 2, 3, 12])
def test_a_rank_reads_its_own_images_only_and_two_ranks_open_a_shard_twice_at_most(sizes, ranks):
    order, opens, read = short_runs(sizes, 0, 12), Counter(), []
    blocks = StreamOrder.blocks

    def first_epoch_only(self, epoch, *rest):
        if epoch:
            raise UserError("the end")
        return blocks(self, epoch, *rest)

    with patch.object(StreamOrder, "blocks", first_epoch_only):
        for slots in parts(12, ranks):
            mine = taken(split := Numbers(), order, slots, 0, 900 // 12)
            assert sorted(split.read) == sorted(mine.values())
            opens.update(np.cumsum(sizes).searchsorted([r.start for r in split.opened], "right"))
            read += split.read
    assert sorted(read) == list(range(900))
    assert ranks > 2 or max(opens.values()) <= 2


def test_resuming_does_not_read_the_run_so_far_and_little_is_read_ahead():
    split, order = Numbers(), StreamOrder([1000] * 1000, 0, 16)
    taken(split, order, range(16), 10**6 + 17, 1)
    assert len(split.read) <= 2 * 16 * order.run


def test_a_batch_mixes_shards_and_neighbours_come_apart():
    images = list(taken(Numbers(), StreamOrder([1000] * 20, 0, 16), range(16), 0, 20).values())
    batches = np.reshape(images, (20, 16))
    assert min(len(set(batch // 1000)) for batch in batches) >= 8
    assert (abs(np.diff(batches, axis=0)) == 1).mean() < 0.2


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 7, 8, 16, 25, 64])
def test_groups_divide_the_run_and_stay_within_each_of_two_ranks(batch):
    grouping = Grouping(batch)
    for position in range(9 * batch):
        members = grouping.members(position)
        assert position in members and 4 <= len(members) <= 16
        assert all(grouping.members(other) == members for other in members)
    assert all(grouping.slots_for(slots) == slots for slots in parts(batch, min(batch, 2)))


def test_an_epoch_over_http_fetches_each_byte_once_in_few_requests(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("mcg.data.shards.writer.SHARD_SAMPLES", 4)
    write_scenes(tmp_path / "raw", {"train": 26, "val": 1})
    local = pack(tmp_path / "raw", tmp_path / "shards").split("train")
    order = StreamOrder(local.shard_sizes, 0, 2)
    with serving(tmp_path / "shards") as server:
        split = open_dataset(server.url).split("train")
        for slots in parts(2, 2):
            (block,) = order.blocks(0, slots)
            samples = [one for run in order.stored(0, block.offsets) for one in split.stream(run)]
            assert [one.image for one in samples] == [local[order[at]].image for at in block[1]]
    sizes = {path.name: path.stat().st_size for path in server.folder.glob("train-*.tar")}
    assert {name: server.sent[name] for name in sizes} == sizes
    assert server.requests.total() <= len(sizes) + 3  # the index, and a cut shard with its table
