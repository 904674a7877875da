import numpy as np
import pytest
from ethosu import mlw_codec

from rabbet.errors import RabbetError
from rabbet.targets.ethosu.codec import decode, encode, estimate_size


def random_stretch(rng):
    size = int(rng.choice([1, 2, 13, 100, 700, 2000]))
    match rng.integers(5):
        case 0:
            values = rng.laplace(0, rng.choice([0.3, 1, 3, 10, 40]), size).round()
        case 1:
            values = rng.choice(rng.integers(-255, 256, rng.integers(1, 40)), size)
        case 2:
            values = rng.integers(-(limit := rng.choice([1, 7, 31, 127, 255])), limit + 1, size)
        case 3:
            values = rng.normal(rng.integers(-60, 60), 8, size).round()
        case _:
            values = np.zeros(size)
    return values.clip(-255, 255) * (rng.random(size) < rng.choice([1, 1, 1, 0.7, 0.3, 0.1, 0.01]))


def random_values(seed):
    rng = np.random.default_rng(seed)
    return np.concatenate([random_stretch(rng) for _ in range(rng.integers(1, 6))]).astype(np.int16)


def check_both_ways(values):
    stream = encode(values)
    assert len(stream) % 16 == 0
    np.testing.assert_array_equal(decode(stream), values)
    assert mlw_codec.decode(bytearray(stream)) == values.tolist()
    np.testing.assert_array_equal(decode(bytes(mlw_codec.encode(values.tolist()))), values)


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_agrees_with_velas_codec(first_seed):
    for seed in range(first_seed, first_seed + 50):
        check_both_ways(random_values(seed))


@pytest.mark.parametrize("density", [0, 0.0001, 0.4, 1])
def test_streams_longer_than_a_slice(density):
    rng = np.random.default_rng(0)
    check_both_ways(rng.integers(1, 100, 100_000) * (rng.random(100_000) < density))


def test_no_weights():
    assert encode(np.zeros(0, np.int16)) == b"\xff" * 16
    assert decode(b"\xff" * 16).size == 0


@pytest.mark.parametrize("value", [256, -256, 65536])
def test_refuses_more_than_nine_bits(value):
    with pytest.raises(RabbetError, match="exceed"):
        encode(np.array([0, value]))


def test_a_stream_cut_short_is_refused():
    stream = encode(random_values(3)[:400])
    for size in range(len(stream.rstrip(b"\xff"))):
        with pytest.raises(RabbetError, match="cut short"):
            decode(stream[:size])


def test_damage_is_refused_or_gives_weights():
    rng, reasons = np.random.default_rng(0), set()
    for seed in range(60):
        stream = encode(random_values(seed)[:300])
        for _ in range(15):
            damaged = bytearray(stream)
            damaged[rng.integers(rng.choice([4, len(stream)]))] = rng.integers(256)
            try:
                assert np.abs(decode(bytes(damaged))).max(initial=0) <= 255
            except RabbetError as error:
                reasons.add(str(error))
    for reason in "cut short", "reserved run", "reserved weight", "lacks the palette", "9 bits":
        assert any(reason in found for found in reasons), reason


def layer_like(rng, spread, density):
    """Rows of weights, each with a spread of its own."""
    rows = rng.laplace(0, spread * rng.uniform(0.3, 1.5, (400, 1)), (400, 128)).round().clip(-127, 127)
    return (rows * (rng.random(rows.shape) < density)).astype(np.int16).ravel()


@pytest.mark.parametrize(("spread", "density"), [(1, 1), (6, 1), (40, 1), (40, 0.5), (40, 0.02)])
def test_is_as_dense_as_velas_and_close_to_its_estimate(spread, density):
    values = layer_like(np.random.default_rng(0), spread, density)
    size = len(encode(values))
    assert size <= len(mlw_codec.encode(values.tolist()))
    assert estimate_size(values) == pytest.approx(size, rel=0.03 if density > 0.1 else 0.1)


def test_four_distinct_values_take_two_bits_each():
    values = np.random.default_rng(0).choice([-200, -3, 90, 255], 4096)
    assert len(encode(values)) == 4096 * 2 // 8 + 16
