"""The benchmark's arithmetic and bookkeeping. No peer runs here."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from measure import limits, metrics
from measure.load_generator import keep_in_flight
from measure.peers.job import Layout, across_streams, sorted_batches
from measure.report import TESSERA, Result, Row, print_summary
from measure.systems import Plan


@pytest.mark.parametrize(
    ("counted", "published"),
    [
        (limits.vit_base().multiply_adds, 17.56e9),  # torchvision's table of weights.
        (limits.resnet50(224 * 224).multiply_adds, 4.09e9),  # The same.
        (limits.segformer_b0().multiply_adds, 8.4e9),  # Xie et al., 2021, table 1.
        (limits.detr(640, 480).weight_bytes, 41.3e6),  # Its parameters.
        (limits.smollm2(1, 1).weight_bytes, 134.5e6),  # The same.
    ],
)
def test_costs_match_published_figures(counted, published):
    assert counted == pytest.approx(published, rel=0.005)


def test_the_limit_is_memory_alone_and_arithmetic_in_a_batch():
    hardware = limits.Hardware("", operations_per_second=100, bytes_per_second=10)
    costs = 20 * [limits.Cost(multiply_adds=50, weight_bytes=50)]
    assert hardware.least_seconds(costs, in_flight=1) == 100
    assert hardware.least_seconds(costs, in_flight=10) == 20


def test_common_start_stops_at_the_first_difference():
    assert metrics.common_start([1, 2, 3, 4], [1, 9, 3, 4]) == 0.25
    assert metrics.common_start([1, 2], [1, 2]) == 1


def test_a_peer_gets_no_more_in_flight_than_tessera():
    assert Plan(16, stream_per_core=True).layout(cores=4, in_flight=16) == Layout(4, 1, 4)
    assert Plan(1, stream_per_core=True).layout(cores=16, in_flight=4) == Layout(4, 4, 1)


def test_batches_hold_like_lengths():
    assert sorted_batches(["a", "cccc", "bb", "ddd"], Layout(1, 1, 2)) == [[1, 3], [2, 0]]


@pytest.mark.parametrize("layout", [Layout(1, 2, 3), Layout(3, 1, 2), Layout(3, 1, 2, True)])
@pytest.mark.parametrize("count", [1, 20])
def test_answers_come_back_in_the_order_of_their_inputs(layout, count):
    texts = [f"{'x' * (index * 7 % 5)}{index}" for index in range(count)]
    run = across_streams(layout.streams * [lambda batch: [t.upper() for t in batch]], layout)
    assert run(texts) == [text.upper() for text in texts]


def test_the_load_generator_keeps_its_requests_in_flight():
    together = threading.Barrier(4, timeout=60)

    def serve(request):
        together.wait()
        return request * 2

    requests = [bytes([index]) for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        call = SimpleNamespace(future=partial(pool.submit, serve))
        assert keep_in_flight(call, 4, requests) == [request * 2 for request in requests]


def test_the_summary_compares_with_the_best_peer_and_names_the_missing(capsys):
    def row(rates, **fields):
        results = {title: Result("", rate, None, None, 0) for title, rate in rates.items()}
        return Row("row", "texts", 1, results=results, **fields)

    print_summary(
        [row({TESSERA: 80, "slow": 1, "fast": 10}), row({TESSERA: 2, "a": 1}, missing={"b": "why"})]
    )
    printed = capsys.readouterr().out
    assert "8.00x" in printed
    assert "2 speed-ups over the best peer: 4.00x" in printed
    assert "MISSING from row: b (why)" in printed
