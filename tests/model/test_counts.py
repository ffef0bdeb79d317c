import json

import pytest

from mcg.geometry.size import Size
from mcg.model.config import VARIANTS
from mcg.model.counts import count, parameter_count
from mcg.model.rtdetr import RTDETR

# Parameters unfused and fused, and GFLOPs. The last two round to the paper's Tables 1 to 3.
PAPER = {
    "r18": (20_094_584, 19_884_600, 56.98),
    "dualconv": (16_086_904, 15_878_840, 47.33),
    "dualconv-cgd": (18_540_472, 18_330_872, 52.11),
    "dualconv-p2": (14_870_936, 14_598_424, 68.55),
    "dualconv-cgd-p2": (17_470_696, 17_196_392, 75.09),
    "dualconv-cgd-p3": (19_822_024, 19_547_720, 90.76),
    "dualconv-deconv-cgd-p2": (20_737_310, 20_463_006, 73.93),
    "dualconv-deconv-cgd-p2-cgam": (20_567_458, 20_293_154, 74.01),
    "dualconv-deconv-cgd-p3": (23_088_638, 22_814_334, 89.60),
    "dualconv-deconv-cgd-p3-cgam": (22_918_786, 22_644_482, 89.69),
    "r50": (42_800_770, 41_974_658, 129.58),
}


@pytest.mark.parametrize("name", PAPER)
def test_counts_are_the_papers(name):
    counts = count(VARIANTS[name], Size(640, 640))
    unfused = parameter_count(RTDETR(VARIANTS[name], unread_step=True))
    assert (unfused, counts.paper_params, round(counts.paper_gflops, 2)) == PAPER[name]
    assert (counts.params < unfused) == ("p3" in name)


def test_info_counts_the_model_as_trained(cli):
    status, out, _ = cli("info", "--model", "r18", "--json")
    info = json.loads(out)
    narrow_branches = 2 * 3 * 128**2 * (80**2 + 2 * 40**2 + 20**2) / 1e9  # which folding merges
    assert (status, info["params"], info["paper_params"]) == (0, 20_094_584, 19_884_600)
    assert info["gflops"] - narrow_branches == pytest.approx(58.05, abs=0.005)


@pytest.mark.parametrize("option", [("--model", "r19"), ("--size", "big"), ("--classes", "0")])
def test_info_refuses_bad_options(cli, option):
    status, out, error = cli("info", *option)
    assert (status, out) == (2, "")
    assert option[1] in error
