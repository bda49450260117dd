"""Searches and sampling are written as gathers where that wins."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager, counter, needs_routines, start_counting
from support.values import rand

STRAYS = [torch.nan, torch.inf, -torch.inf, 1e30, -1e30, 3e9, 2.0**51]


def picks(*shape, low=0, high):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [1, 2, 7, 8, 15])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.int32])
def test_a_short_search_is_a_chain_of_gathers(dtype, length, right, auto):
    def program():
        values, jumbled = (
            picks(9, 30000, low=-9, high=99).to(dtype),
            picks(9, length, high=90).to(dtype),
        )
        if dtype.is_floating_point:
            values[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
            jumbled[1, length // 2] = torch.nan
        rows = jumbled.sort().values
        start_counting()
        return [
            torch.bucketize(values, rows[0], right=right, out_int32=True),
            torch.searchsorted(rows, values, side="right" if right else "left"),
            torch.searchsorted(jumbled, values, right=right),
        ]

    counters = assert_like_eager(program, auto, exact=True)
    assert counters["rewrites"]["decomposition"] >= 3


def test_a_bad_search_raises_at_its_statement(jit):
    values, rows = rand(9, 8000).double(), rand(9, 5).double()
    for search in (
        lambda: torch.searchsorted(rows, values, right=True, side="left"),
        lambda: torch.searchsorted(rows, values, side="up"),
        lambda: torch.searchsorted(rows[:3], values),
        lambda: torch.bucketize(values, rows),
    ):
        with pytest.raises(RuntimeError):
            search()


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [16, 100, 1023])
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
@pytest.mark.usefixtures("every_routine")
def test_a_long_search_is_gathers(dtype, length, right, auto):
    def program():
        edges = picks(length, low=-400, high=400).to(dtype).sort().values
        values = picks(270001, low=-500, high=500).to(dtype)
        start_counting()
        return torch.bucketize(values, edges, right=right)

    assert assert_like_eager(program, auto, exact=True)["rewrites"]["decomposition"] >= 1


@needs_routines
@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 31, 32, 33, 5000])
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_the_search_routine_takes_runs_and_jumbled_boundaries(dtype, length, right, auto):
    def program():
        jumbled = picks(length, low=-400, high=400).to(dtype)
        values = picks(3, 9001, low=-500, high=500).to(dtype)
        values[1], values[2] = values[1].sort().values, (values[2] // 90 * 90).sort().values
        if dtype.is_floating_point:
            values[1, [0, 48, 100, 9000]] = jumbled[length // 3] = torch.nan
        tables = jumbled, jumbled.sort().values
        start_counting()
        return [torch.searchsorted(table, values, right=right) for table in tables]

    assert_like_eager(program, auto, exact=True, deferred=0)  # The first of a shape is ATen's.
    assert_like_eager(program, auto, exact=True)
    assert counter("rewrites")["search"] == 2


@needs_routines
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_volume_is_sampled_by_gathers(dtype, mode, padding, align_corners, auto):
    def program():
        # Many of these lie half way between two voxels.
        grid = (picks(2, 3, 20, 30, 31, low=-50, high=50).to(dtype) / 40).movedim(1, -1)
        grid[0, 0, 0, :4, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])
        volume = rand(2, 2, 5, 8, 11).to(dtype)
        volume[0, 0, 0, 0, 0] = torch.inf  # What a point outside fetches, and must not use.
        start_counting()
        return F.grid_sample(volume, grid, mode, padding, align_corners)

    counters = assert_like_eager(program, auto, exact=True)
    assert counters["rewrites"]["decomposition"] >= 1


def sample_image(dtype, channels, sides, *options):
    # Many of these lie half way between two pixels.
    grid = (picks(2, 2, 250, 263, low=-100, high=100).to(dtype) / 80).movedim(1, -1)
    grid[0, 0, :7, 1] = grid[1, 1, :7, 0] = torch.tensor(STRAYS)
    image = rand(2, channels, *sides).to(dtype)
    image[0, 0, 0, 0] = image[1, 0, -1, -2] = torch.inf  # What a point outside fetches.
    start_counting()
    return F.grid_sample(image, grid, *options)


@needs_routines
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("channels", "sides"), [(1, (11, 21)), (3, (1, 5)), (2, (40, 20))])
@pytest.mark.usefixtures("every_routine")
def test_labels_are_sampled_by_gathers(channels, sides, align_corners, padding, auto):
    def program():
        return sample_image(torch.float64, channels, sides, "nearest", padding, align_corners)

    assert assert_like_eager(program, auto, exact=True)["rewrites"]["decomposition"] >= 1


@needs_routines
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("channels", "sides"), [(1, (311, 721)), (3, (1, 2)), (4, (8, 30))])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.usefixtures("every_routine")
def test_an_image_is_interpolated_by_gathers(dtype, channels, sides, align_corners, padding, auto):
    def program():
        return sample_image(dtype, channels, sides, "bilinear", padding, align_corners)

    # A position that were rounded otherwise would be off by hundreds of times as much.
    counters = assert_like_eager(program, auto, tolerance=4 * torch.finfo(dtype).eps)
    assert counters["rewrites"]["decomposition"] >= 1


@pytest.mark.usefixtures("every_routine")
def test_gathers_are_not_taken_where_they_lose(auto):
    def program():
        values, boundaries = rand(270000).double(), rand(1024).double().sort().values
        volume, grid = rand(1, 3, 5, 8, 11).double(), rand(1, 40, 30, 31, 3).double()
        pixels = sample_image(torch.float32, 1, (8, 8), "nearest", "zeros", True)
        places = torch.bucketize(values, boundaries)
        labels = F.grid_sample(volume, grid, "nearest", align_corners=False)
        return places, labels, pixels

    counters = assert_like_eager(program, auto, exact=True, deferred=0)
    assert "decomposition" not in counters["rewrites"]
