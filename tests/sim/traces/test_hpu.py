import json

import pytest

import rabbet
from rabbet.sim.traces.files import encode_trace
from rabbet.sim.traces.hpu import import_hpu
from tests.support.hpu import CYCLES, DISPATCH, as_hardware, as_mockup, random_iops, schedule
from tests.support.traces import check_sums

CHAIN = [("LD", 0, 0), ("LD", 1, 1), ("ADD", 2, 0, 1), ("PBS_F", 3, 2), ("ST", 3, 2)]


def test_the_sample_gives_the_published_figures(shared):
    tables = check_sums(rabbet.read_trace(shared / "hpu/trace.json"))
    assert tables["iops"] == json.loads((shared / "hpu/trace.expected.json").read_text())["iops"]
    assert sum(row["refills"] for row in tables["operations"]) == 87
    assert [(row["size"], row["count"]) for row in tables["batch_sizes"]] == [(1, 8), (2, 2), (4, 3)]
    assert [row["size"] for row in tables["flushes"]] == [4, 2, 1, 9, 8]


def test_a_chain_is_its_own_critical_path():
    tables = check_sums(import_hpu(as_hardware(schedule([CHAIN]))))
    path = [(row["kind"], row["through"]) for row in tables["critical_path"]]
    assert path == [("LD", ""), ("LD", "unit busy"), ("ADD", "data"), ("PBS_F", "data"), ("ST", "data")]
    causes = {row["cause"]: row["cycles"] for row in tables["causes"] if row["unit"] == "pbs"}
    assert causes["busy"] == CYCLES["PBS"]
    assert causes["waiting for arithmetic"] == CYCLES["ADD"] + DISPATCH
    assert causes["waiting for a load or a store"] == 2 * CYCLES["LD"]


def test_equal_instructions_in_flight_retire_in_order():
    load = {"LD": {"rid": 0, "slot": {"Addr": 0}}}
    events = [(0, "Issue"), (10, "Issue"), (400, "Retire"), (800, "Retire")]
    trace = import_hpu(as_hardware([(time, command, load, 1) for time, command in events]))
    assert rabbet.trace_tables(trace)["iops"][0]["retire_latencies"] == [400, 790]
    assert trace.setup.warnings == ["IOp 0 has no SYNC, so it is incomplete"]


def test_the_mockup_says_when_a_batch_starts():
    entries = json.loads(as_mockup(schedule([CHAIN])))
    notes = {3000: {"ReqTimeout": 9000}, 9000: "Timeout", 9001: {"BatchStart": {"pe_id": 2, "issued": 1}}}
    trace = import_hpu(json.dumps(entries + [{"timestamp": t, "event": event} for t, event in notes.items()]))
    assert [step.start for step in trace.steps if step.unit == "pbs"] == [9001]
    tables = check_sums(trace)
    assert (tables["operations"][0]["timeouts"], tables["iops"][0]["refilled"]) == (1, len(CHAIN) + 1)
    assert len(rabbet.trace_tables(trace, ["events"])["events"]) == len(entries) + len(notes)


@pytest.mark.parametrize("seed", range(8))
def test_every_format_gives_the_same_analysis(seed, tmp_path):
    iops = random_iops(seed, 6, 12)
    events = schedule(iops)
    hardware = import_hpu(as_hardware(events))
    tables = check_sums(hardware)
    assert [iop["retired"] for iop in tables["iops"]] == [12] * 6
    assert not hardware.setup.warnings

    # The counter wraps, the host pauses for longer, and `cmd` is where later versions have it.
    other = as_hardware(schedule(iops, pause=3 * 10**9), first_stamp=2**32 - 1000, later_version=True)
    assert rabbet.trace_tables(import_hpu(other)) == tables

    mockup = check_sums(import_hpu(as_mockup(events)))
    latencies = [iop["retire_latencies"] for iop in tables["iops"]]
    assert [iop["retire_latencies"][:-1] for iop in mockup["iops"]] == latencies  # it also retires the SYNC

    (tmp_path / "saved.json").write_bytes(encode_trace(hardware))
    assert rabbet.trace_tables(tmp_path / "saved.json") == tables


@pytest.mark.parametrize("seed", range(20))
def test_a_window_of_a_trace_still_adds_up(seed, tmp_path):
    events = schedule(random_iops(seed, 3, 10))[5 + seed : -5 - seed]
    trace = import_hpu((as_mockup if seed % 2 else as_hardware)(events))
    assert trace.setup.warnings
    (tmp_path / "saved.json").write_bytes(encode_trace(trace))
    assert rabbet.trace_tables(tmp_path / "saved.json") == check_sums(trace)
