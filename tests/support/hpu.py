"""Writes small HPU programs as traces in either format, timed by an in-order model of the scheduler."""

import json
import random

CYCLES = {"LD": 400, "ST": 450, "ADD": 2000, "PBS": 290_000, "SYNC": 1}
DISPATCH = 7


def instruction(mnemonic, *operands):
    """The `insn` of a trace, and the places that it reads and writes."""
    match mnemonic.partition("_")[0], operands:
        case "LD", (register, address):
            fields, reads, writes = {"rid": register, "slot": {"Addr": address}}, [f"@{address}"], [register]
        case "ST", (register, address):
            fields, reads, writes = {"rid": register, "slot": {"Addr": address}}, [register], [f"@{address}"]
        case "ADD", (result, a, b):
            fields, reads, writes = {"dst_rid": result, "src0_rid": a, "src1_rid": b}, [a, b], [result]
        case "PBS", (result, source):
            fields, reads, writes = {"dst_rid": result, "src_rid": source, "gid": 3}, [source], [result]
        case _:
            fields, reads, writes = {"sid": 0}, [], []
    return {mnemonic: fields | {"opcode": {"optype": "ANY", "subtype": 0}}}, reads, writes


def schedule(iops, pause=5000):
    """Events as (time, command, insn, sync id). Each unit runs one instruction at a time."""
    events, now = [], 0
    for sync_id, program in enumerate(iops):
        ready, free, fetch = {}, {}, now
        for mnemonic, *operands in [*program, ("SYNC",)]:
            insn, reads, writes = instruction(mnemonic, *operands)
            kind = mnemonic.partition("_")[0]
            unit = "LD" if kind == "ST" else kind
            needed = free.values() if kind == "SYNC" else (ready.get(place, 0) for place in reads + writes)
            now = max([now, *needed]) + DISPATCH
            free[unit] = end = max(now, free.get(unit, 0)) + CYCLES[kind]
            ready |= dict.fromkeys(writes, end)
            times = {"Refill": fetch, "Issue": now, "RdUnlock": end - 1, "Retire": end}
            events += [(time, command, insn, sync_id % 4) for command, time in times.items()]
            fetch = now
        now += pause
    return sorted(events, key=lambda event: event[0])


def as_mockup(events):
    def query(command, insn, sync_id):
        return {"Query": {"cmd": command, "slot": {"inst": {"op": insn}, "state": {"sync_id": sync_id}}}}

    return json.dumps([{"timestamp": time, "event": query(*rest)} for time, *rest in events])


def as_hardware(events, first_stamp=0, later_version=False):
    """The hardware names no refill, and shows only the issue of a SYNC."""
    entries = []
    for time, command, insn, sync_id in events:
        if "SYNC" in insn and command in ("RdUnlock", "Retire"):
            continue
        state = {"sync_id": sync_id} | ({"cmd": command} if later_version else {})
        entry = {"state": state, "insn": None if command == "Refill" else insn, "insn_asm": None}
        entry["timestamp"] = (first_stamp + time) % 2**32
        entries.append(entry if later_version else entry | {"cmd": command.upper()})
    return json.dumps(entries)


def random_iops(seed, count, length):
    rng = random.Random(seed)
    arities = {"LD": 2, "ST": 2, "ADD": 3, "PBS": 2, "PBS_F": 2}
    return [
        [(name, *rng.choices(range(8), k=arities[name])) for name in rng.choices(list(arities), k=length)]
        for _ in range(count)
    ]
