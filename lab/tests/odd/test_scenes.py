"""The campaign of labkit/campaign.py, on each real part and each quirk.

lab/test odd -- -m campaign -s      the long run, which prints its counts
ODD_SEEDS=17 or ODD_SEEDS=100-199   plays those scenes instead
"""

import os
from collections import Counter

import pytest

from labkit.campaign import Broken, Scene
from labkit.odd import EVERY_KIND


def play(store, plain, seeds):
    first, _, last = os.environ.get("ODD_SEEDS", seeds).partition("-")
    second_mount, counts, failures = store.second_mount(), Counter(), []
    for seed in range(int(first), int(last or first) + 1):
        scene = Scene(store, second_mount, plain, seed)
        counts.update(scenes=1, overlapping=scene.overlaps)
        try:
            counts["failed safely" if scene.play() else "succeeded"] += 1
        except Broken as broken:
            counts[broken.args[0].upper()] += 1
            line = " ".join(map(str, scene.arguments))
            failures.append(
                f"ODD_SEEDS={seed} lab/test odd -- -k 'test_a_few_scenes[{store.kind}]'\n"
                + f"    {line}: {broken}".replace(f"{plain.parent}/", "")
            )
    print(f"\n{store.kind}:", ", ".join(f"{count} {what}" for what, count in counts.items()))
    if failures:
        pytest.fail("\n".join([f"{len(failures)} scenes broke a promise", *failures[:8]]), False)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_few_scenes(odd, plain, kind):
    """Each kind has seeds of its own, so that together they cover more."""
    first = 20 * EVERY_KIND.index(kind)
    play(odd(kind), plain, f"{first}-{first + 19}")


@pytest.mark.campaign
@pytest.mark.parametrize("kind", EVERY_KIND)
def test_many_scenes(odd, plain, kind):
    play(odd(kind), plain, "1000-1499")
