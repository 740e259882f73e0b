"""Runs a circuit: each edge outside it carries its source's output for the counterfactual.

A target's input is then the counterfactual's residual stream, plus the differences that the edges
inside the circuit carry. It is also this run's stream, less those of the edges outside. Whichever
has fewer edges is computed, so only the heads that such an edge leads to get a stream of their own.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from studyc.core.graph import Circuit
from studyc.models.agreement import is_close
from studyc.models.encoded import Choices, Encoded
from studyc.models.language_model import LanguageModel
from studyc.models.measures import Measurement
from studyc.models.modules import on_input, on_output
from studyc.models.network import hidden_of, with_hidden
from studyc.models.paired import PairedBatch, SourcePrompt, in_pairs
from studyc.models.spans import Spans
from studyc.models.wiring import Projection, StreamReader, StreamWriter, Wiring

Activations = dict[StreamWriter | StreamReader | None, Tensor]
"""Of a pass: each writer's, each reader's stream, and under None the last stream."""


def run_circuits(
    model: LanguageModel,
    wiring: Wiring,
    measurement: Measurement,
    sources: Sequence[SourcePrompt],
    circuits: Sequence[Circuit],
) -> Tensor:
    """The first measure, (examples, circuits). Equal circuits run once."""
    distinct = {circuit.tobytes(): circuit for circuit in circuits}
    values = torch.empty(len(sources), len(circuits))

    def run_batch(batch: PairedBatch) -> None:
        of_source = _of_source(wiring, batch)
        measured = {}
        for key, circuit in distinct.items():
            with _running(wiring, batch, of_source, circuit, adds=circuit.mean() <= 0.5):
                measured[key] = batch.measure()
        values[batch.examples] = torch.stack([measured[c.tobytes()] for c in circuits], dim=1)

    list(in_pairs(model, measurement, sources, run_batch, n_sources=wiring.graph.n_sources))
    return values


def checked_wiring(model: LanguageModel) -> Wiring:
    """Refuses a model unless the counterfactual's stream, plus all edges, gives its own."""
    network = model.network
    wiring = Wiring(network)
    example = Encoded((1, 2, 3, 4), (), range(4))
    measurement = Measurement([example], [Choices(((5,),))], ["log_probability"])
    whole = np.ones(wiring.graph.n_edges, dtype=bool)

    def adds_up(batch: PairedBatch) -> bool:
        of_source = _of_source(wiring, batch)
        streams = []
        for adds in (True, False):
            with (
                _running(wiring, batch, of_source, whole, adds=adds),
                batch.forward.reading([network.last_site], Spans(batch.tails[0])) as read,
            ):
                batch.forward.run_to(network.last_site.layer)
            streams.append(read[network.last_site][None])
        return is_close(streams[0], streams[1], network.dtype)

    source = SourcePrompt((1, 6, 7, 4), range(4))
    if not all(in_pairs(model, measurement, [source], adds_up, n_sources=1)):
        raise network.refusal("has a residual stream that is not the sum of its heads and MLPs")
    return wiring


def _of_source(wiring: Wiring, batch: PairedBatch) -> Activations:
    """At the token that stands for each of the examples'."""
    network = wiring.network
    seen: Activations = {}

    def keep_last(output: Any) -> None:
        seen[None] = _flat(hidden_of(output), network.device)

    with ExitStack() as stack:
        for writer in wiring.writers:
            keep = partial(seen.__setitem__, writer)
            stack.enter_context(writer.watched(batch.source_forward, keep))
        for reader in wiring.readers:
            stack.enter_context(_keeping_stream(reader, seen, network.device))
        stack.enter_context(network.watching(network.last_site.layer, keep_last))
        batch.source_forward.run_to(network.last_site.layer)
    return {key: activations[batch.origins] for key, activations in seen.items()}


@contextmanager
def _running(
    wiring: Wiring, batch: PairedBatch, of_source: Activations, circuit: Circuit, *, adds: bool
) -> Iterator[None]:
    """With `adds`, the edges inside it are added. Otherwise those outside are taken away."""
    network = wiring.network
    listed = wiring.graph.matrix(circuit == adds)
    active = np.flatnonzero(listed.any(axis=0))
    differences = of_source[None].new_empty(len(active), *of_source[None].shape)
    streams = of_source if adds else {}

    def write(writer: StreamWriter, places: slice, activations: Tensor) -> None:
        difference = (activations - of_source[writer]) * (1 if adds else -1)
        writer.write(
            difference, (active[places] - writer.sources.start).tolist(), differences[places]
        )

    def inputs_of(targets: Sequence[int], stream: Tensor) -> Tensor:
        """(targets, tokens, width)."""
        count = int(np.searchsorted(active, wiring.graph.n_feeding[targets[0]]))
        edges = stream.new_tensor(listed[targets][:, active[:count]])
        summed = torch.addmm(stream.flatten(), edges, differences[:count].flatten(1))
        return summed.view(-1, *stream.shape)

    def read_shared(reader: StreamReader, given: Tensor) -> Tensor:
        """An MLP's input, or that of the heads which no listed edge leads to."""
        stream = streams[reader]
        stream = stream if reader.projections else inputs_of(reader.targets, stream)[0]
        return reader.normalised(stream).to(given).view(given.shape)

    def read_apart(reader: StreamReader, projection: Projection, output: Tensor) -> Tensor:
        which = np.flatnonzero(listed[projection.targets].any(axis=1)).tolist()
        inputs = inputs_of([projection.targets[index] for index in which], streams[reader])
        shifts = reader.normalised(inputs).sub_(reader.normalised(streams[reader]))
        added = torch.bmm(shifts, projection.weights(which).mT).transpose(0, 1).flatten(1)
        columns = projection.columns[which].flatten().to(output.device)
        return output.index_add(-1, columns, added.to(output).view(*output.shape[:-1], -1))

    def read_last(output: Any) -> Any:
        hidden = hidden_of(output)
        stream = of_source[None] if adds else _flat(hidden, network.device)
        return with_hidden(output, inputs_of([-1], stream).to(hidden).view(hidden.shape))

    with ExitStack() as stack:
        for writer in wiring.writers:
            places = slice(*np.searchsorted(active, [writer.sources.start, writer.sources.stop]))
            if len(active[places]):
                stack.enter_context(writer.watched(batch.forward, partial(write, writer, places)))
        for reader in wiring.readers:
            if not adds and not listed[reader.targets].any():
                continue
            stack.enter_context(_keeping_stream(reader, streams, network.device))
            for module in reader.modules if adds or not reader.projections else ():
                stack.enter_context(on_input(module, partial(read_shared, reader)))
            for each in (each for each in reader.projections if listed[each.targets].any()):
                stack.enter_context(on_output(each.module, partial(read_apart, reader, each)))
        stack.enter_context(network.watching(network.last_site.layer, read_last))
        yield


def _keeping_stream(reader: StreamReader, streams: Activations, device: torch.device) -> Any:
    """Unless it is known. The norm is later called on other streams too."""

    def keep(stream: Tensor) -> Tensor:
        if reader not in streams:
            streams[reader] = _flat(stream, device)
        return stream

    return on_input(reader.entrance, keep)


def _flat(stream: Tensor, device: torch.device) -> Tensor:
    return stream.flatten(0, -2).to(device, torch.float32, copy=True)
