"""Flow cytometry's FCS. FlowIO reads the keywords, and turns channel values into scale values."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import InputError, require
from bochner.data.files.blocks import Block
from bochner.data.files.layout import name_columns
from bochner.data.files.options import Choice, ReadOptions, choose_part
from bochner.data.table import About, as_names, pick


def read_fcs(path: Path, options: ReadOptions, choice: Choice, _: int | None) -> Iterator[Block]:
    sets = _data_sets(path)
    if len(sets) > 1 and options.sheet is None:
        logging.getLogger("bochner").info("%s: read the first of its data sets (--sheet).", path)
    numbers = [str(i + 1) for i in range(len(sets))]
    start, file = sets[int(choose_part(numbers, options.sheet or 1, "data set")) - 1]
    detectors, stains = ([n.strip() for n in each] for each in (file.pnn_labels, file.pns_labels))
    asked = pick(detectors, [*as_names(choice.columns), *as_names(choice.exclude)])
    names = [
        stain if stains.count(stain) == 1 and stain and not (d in asked or _is_clock(d)) else d
        for stain, d in zip(stains, detectors, strict=True)
    ]
    tick = 1.0
    with suppress(ValueError):  # it only gives the clock its unit
        tick = float(file.text.pop("timestep", 1))
    values, cells, details = _scale_values(path, start, file), {}, {}
    for j, name in enumerate(name_columns(names, str(path))):
        cells[name], channel = values[:, j], file.channels[j + 1]
        rescaled = channel["pne"][0] > 0 or channel["png"] not in (0, 1)
        details[name] = About(detector=detectors[j], rescaled=rescaled)
        if _is_clock(detectors[j]) or _is_clock(stains[j]):
            cells[name] = (cells[name] * tick * 1e6).astype("datetime64[us]")
    yield Block(cells, details=details)


def _is_clock(name: str) -> bool:
    return name.lower() in ("time", "hdr-t")


def _data_sets(path: Path) -> list[tuple[int, Any]]:
    """Return where each data set starts, and its keywords."""
    flowio, sets, start = require("flowio", extra="bio"), list[tuple[int, Any]](), 0
    while True:
        with path.open("rb") as stream:
            stream.seek(start)
            if stream.read(3) != b"FCS":
                if sets:  # a link to nothing
                    return sets
                raise InputError("It does not start as FCS files do.")
            # The end of the events is often misstated, but follows from their number.
            file = flowio.FlowData(
                stream, only_text=True, use_header_offsets=True, nextdata_offset=start
            )
        sets.append((start, file))
        if (step := int(file.text.get("nextdata", 0))) <= 0:
            return sets
        start += step


def _scale_values(path: Path, start: int, file: Any) -> Any:
    """Undo each channel's logarithmic amplification ($PnE) or its gain ($PnG)."""
    for channel in file.channels.values():
        if channel["pne"][0] > 0:  # a gain applies only to a linear channel
            channel["png"] = 1.0
    file.events = _channel_values(path, start, file)
    return file.as_array(preprocess=True)


def _channel_values(path: Path, start: int, file: Any) -> Any:
    """Return the stored events. FlowIO cannot read 24 bits, $PnDATATYPE or a misstated end."""
    if (mode := file.text.get("mode", "L").strip().upper()) != "L":
        raise InputError(f"It holds histograms ($MODE {mode}), not events. Export it in list mode.")
    numbers, order = range(1, file.channel_count + 1), file.text["byteord"].replace(" ", "")
    kinds = [file.text.get(f"p{n}datatype", file.data_type).strip().upper() for n in numbers]
    widths = [file.text[f"p{n}b"].strip() for n in numbers]
    little, big = "1,2,3,4,5,6,7,8".startswith(order), "8,7,6,5,4,3,2,1".endswith(order)
    whole_bytes = all(width.isdigit() and int(width) % 8 == 0 for width in widths)
    if not ({*kinds} <= {*"IFD"} and (little or big) and whole_bytes):
        raise InputError("Its events are packed in an obsolete way. Export it as FCS 3.1.")
    edges = np.cumsum([0, *(int(width) // 8 for width in widths)])
    start += file.header["data_start"] or int(file.text["begindata"])
    if start + file.event_count * edges[-1] > path.stat().st_size:
        raise InputError(f"It is cut short: it should hold {file.event_count:,} events.")
    events = np.memmap(path, np.uint8, "r", start, (file.event_count, edges[-1]))

    def channel(j: int) -> Any:
        stored = np.array(events[:, edges[j] : edges[j + 1]][:, :: 1 if little else -1], order="C")
        if kinds[j] != "I":
            return stored.view(f"<f{stored.shape[1]}")[:, 0]
        whole = np.pad(stored, [(0, 0), (0, 8 - stored.shape[1])]).view("<u8")[:, 0]
        bits = min(math.ceil(math.log2(max(file.pnr_values[j], 1))) or 64, 64)
        return whole & np.uint64(2**bits - 1)  # bits beyond the range are not data

    return np.array([*map(channel, range(file.channel_count))]).T
