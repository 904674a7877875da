"""Plants a fault in one kernel of a compiled model."""

from typing import NamedTuple

from msgspec.structs import replace

from rabbet.dialects.ethosu.decoding import decode_stream
from rabbet.dialects.ethosu.encoding import encode
from rabbet.dialects.ethosu.isa import WORD_BYTES, to_words
from rabbet.dialects.ethosu.operations import Kernel, Round
from rabbet.lowering.asm_to_tflite import read_streams, replace_streams


def _with_function(kernel, **fields):
    return replace(kernel, function=replace(kernel.function, **fields))


def _nudged(element, steps):
    return replace(element, zero_point=element.zero_point + steps)


FAULTS = {
    "output zero point": lambda k: _with_function(k, ofm=_nudged(k.function.ofm, 3)),
    "input zero point": lambda k: _with_function(k, ifm=_nudged(k.function.ifm, 20)),
    "rounding": lambda k: _with_function(k, rounding=Round.TRUNCATE),
    "clamp": lambda k: _with_function(k, clamp=(k.function.clamp[0], k.function.clamp[0] + 40)),
    "stuck": lambda k: _with_function(k, clamp=(k.function.clamp[0],) * 2),
    "row stride": lambda k: replace(k, ifm=replace(k.ifm, strides=(0, *k.ifm.strides[1:]))),
}


class Fault(NamedTuple):
    name: str
    data: bytes
    call: int
    offset: int
    """Of the kernel before the fault moved it; `moved` is where it is in `data`."""
    moved: int


def plant(data, call, offset, name):
    """Other register values just before a kernel's command, and the old ones again after it."""
    listings = read_streams(data)
    npu, words = listings[call].npu, listings[call].words
    (kernel,) = (entry.instruction for entry in decode_stream(npu, words) if entry.offset == offset)
    right, wrong = encode(npu, kernel)[0], encode(npu, FAULTS[name](kernel))[0]
    changed = [register for register in wrong if wrong[register] != right[register]]
    before, after = (
        to_words((register, values[register]) for register in changed) for values in (wrong, right)
    )
    index = offset // WORD_BYTES
    words[index : index + 1] = [*before, words[index], *after]
    return Fault(name, replace_streams(data, listings), call, offset, offset + len(before) * WORD_BYTES)


def kernels(data):
    """The stream, the offset and the record of each."""
    return [
        (call, entry.offset, entry.instruction)
        for call, listing in enumerate(read_streams(data))
        for entry in decode_stream(listing.npu, listing.words)
        if isinstance(entry.instruction, Kernel)
    ]


def planted(data, rng):
    """Endless random faults, in kernels that write 8 or 16 bits."""
    places = [(call, offset) for call, offset, kernel in kernels(data) if kernel.function.ofm.bits < 32]
    while True:
        yield plant(data, *places[rng.integers(len(places))], str(rng.choice(list(FAULTS))))
