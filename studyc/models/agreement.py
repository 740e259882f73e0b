"""Holds a model to what each layout assumes of it, before that layout is trusted.

Half precision rounds by percents, and a fault can hide under that. So what can be asked exactly is:
two passes of one shape give the same bits wherever nothing that a token sees has changed.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import torch
from torch import Tensor

from studyc.core.sites import Site
from studyc.errors import UserError, first_line
from studyc.models.decoders import Decoder, PlainDecoder, Row, SharingDecoder
from studyc.models.devices import is_out_of_memory
from studyc.models.hooks import HookTarget, Trial
from studyc.models.layouts import Plain, TokenBatch, TokenRow, Tree
from studyc.models.network import Network
from studyc.models.passes import Hook, Pass
from studyc.models.queries import LayoutName, Query
from studyc.models.spans import Spans

_UNCHANGED = 1e-5  # experts that take other tokens add in another order


def check_causal(network: Network) -> None:
    """Refuses a model that cannot be read, or whose tokens see later ones and is no encoder."""
    queries = [Query((1, 2, 3, 4)), Query((1, 2, 5, 6))]
    try:
        first, second = (_alone(network, queries, index, range(2)) for index in (0, 1))
    except Exception as error:  # a model that needs more than tokens fails in any way
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise network.refusal(f"does not run on tokens alone ({first_line(error)})") from None
    if not (network.is_encoder or is_close(first, second, network.dtype)):
        raise network.refusal("is not causal: its tokens see later ones")


def keeps_branches_apart(network: Network, path: LayoutName) -> bool:
    """Whether a branch of a tree ignores its sibling's tokens, and heeds its own positions.

    The tree is made here, since a study's own may have no branch. Recurrent blocks, convolutions
    and kernels that ignore a mask fail the first part, and ALiBi the second.
    """

    def later_branch(sibling: tuple[int, ...], stretch: int = 1) -> Tensor:
        queries = [Query((1, 2, *sibling)), Query((1, 3, 4, 5))]
        tree = Tree(queries, room=16, cuts=None if path == "packed" else (3, 2))
        batch = tree.batch(tree.rows, network.device, network.dtype)
        stretched = batch.inputs | {"position_ids": batch.inputs["position_ids"] * stretch}
        batch = replace(batch, inputs=stretched)
        branch = range(1 if path == "packed" else 2, 4)
        return _hidden_states(network, batch, queries, [range(0), branch], None)

    def holds() -> bool:
        usual = later_branch((6, 7))
        return _same(later_branch((8, 9)), usual) and not _same(later_branch((6, 7), 2), usual)

    return _passes(holds)


def resumes_soundly(network: Network, layers: tuple[int, ...], *, as_tree: bool) -> bool:
    """Whether a pass gives the same when it skips the blocks up to each of these.

    A block may hand more than its output to later ones, as Gemma 4's do.
    """
    queries = [Query((1, 2, 3, 4), positions=(2, 3))]
    last = Site(len(network.blocks) - 1)
    layout = Tree(queries, 16, [2]) if as_tree else Plain(queries, masked=network.is_encoder)
    batch = replace(layout.batch(layout.rows, network.device, network.dtype), resumes=True)

    @torch.inference_mode()
    def holds() -> bool:
        run = Pass(network, batch, queries)

        def final(context: AbstractContextManager[None]) -> Tensor:
            with context, run.reading([last], run.positions) as read:
                run.run_to(last.layer)
            return read[last]

        usual = final(run.remembering(layers))
        kept = (run.changing([Hook(Site(layer), run.positions, lambda x: x)]) for layer in layers)
        return all(_same(final(each), usual) for each in kept)

    return not layers or _passes(holds)


def tree_agrees(
    network: Network, tree: Tree, queries: Sequence[Query], edited: Site | None
) -> bool:
    """Whether the hardest cases in a tree give what they give alone, under an edit of that site.

    Those are the longest query, which may outgrow a window, and the one that lies furthest from
    its own positions.
    """
    cases = [(row, member) for row in tree.rows for member in row.members]
    fullest = max(tree.rows, key=lambda row: row.size - len(tree.tokens[row.members[-1]]))
    longest = max(cases, key=lambda case: (len(tree.tokens[case[1]]), case[0] is fullest))
    tried = {longest[1], fullest.members[-1]}

    def compared(index: int) -> range:
        return range(queries[index].spans[0].start if edited else 0, len(tree.tokens[index]))

    def agrees(row: TokenRow) -> bool:
        batch = tree.batch([row], network.device, network.dtype)
        positions = [compared(index) if index in tried else range(0) for index in row.members]
        packed = _hidden_states(network, batch, firsts, positions, edited)
        alone = [_alone(network, firsts, i, compared(i), edited) for i in row.members if i in tried]
        return is_close(packed, torch.cat(alone, dim=1), network.dtype)

    firsts = [replace(query, positions=query.positions[:1]) for query in queries]
    rows = [fullest] if longest[0] is fullest else [longest[0], fullest]
    return _passes(lambda: all(map(agrees, rows)))


def padding_agrees(network: Network, plain: Plain, queries: Sequence[Query], last: int) -> bool:
    """Whether the shortest query gives what it gives alone beside the longest, up to a block."""
    shortest = plain.rows[-1]
    longest = next(row for row in plain.rows if plain.may_share(row, shortest))

    def states(rows: list[TokenRow]) -> Tensor:
        batch = plain.batch(rows, network.device, network.dtype)
        positions = [range(row.size if row is shortest else 0) for row in rows]
        return _hidden_states(network, batch, queries, positions, None, last)

    return longest is shortest or _passes(
        lambda: is_close(states([longest, shortest]), states([shortest]), network.dtype)
    )


def decodes_alone(network: Network) -> bool:
    """Whether the logits follow from the last block's output, given as a bare tensor."""
    queries = [Query((1, 2), (3, 4), look_past=True)]
    last = Site(len(network.blocks) - 1)
    layout = Plain(queries, masked=network.is_encoder)

    @torch.inference_mode()
    def holds() -> bool:
        run = Pass(network, layout.batch(layout.rows, network.device, network.dtype), queries)
        with run.reading([last], Spans(run.scored)) as read:
            usual = run.logits().float()
        alone = network.decode(read[last]).float()
        return alone.shape == usual.shape and is_close(alone[None], usual[None], network.dtype)

    return _passes(holds)


def adds_up(network: Network) -> bool:
    """Whether each block only adds to the residual stream. BERT's also normalise it."""
    if "mlp" not in network.extents:
        return not network.is_encoder
    queries = [Query((1, 2, 3, 4))]
    parts = [Site(-1, "embeddings"), Site(0, "attention")]
    parts.append(Site(0, "mlp"))
    layout = Plain(queries, masked=network.is_encoder)
    run = Pass(network, layout.batch(layout.rows, network.device, network.dtype), queries)
    with torch.inference_mode(), run.reading([*parts, Site(0)], Spans(run.slots([range(4)]))) as x:
        run.run_to(0)
    return is_close(
        torch.stack([x[p] for p in parts]).sum(0)[None], x[Site(0)][None], network.dtype
    )


def _partly_zeroed(x: Tensor) -> Tensor:
    return x * (torch.arange(x.shape[1], device=x.device) > x.shape[1] // 16)


def decodes_with_sharing(network: Network) -> bool:
    """Whether the two decoders agree, on prompts of two lengths, with a hook and without."""
    middle = Site(max(0, len(network.blocks) // 2 - 1))
    trials = Trial({middle: lambda x, _: x.roll(1, -1)}), Trial({})
    target = HookTarget(0, (range(3, 4),), (0,))
    prompts = (1, 2, 3, 4, 5, 6), (1, 2, 7, 8)
    rows = [Row(prompt, target, trial, True) for trial in trials for prompt in prompts]

    def logits(decoder: Decoder, count: int) -> Tensor:
        fed = torch.full((count,), 9, device=network.device)
        return torch.stack(
            [decoder.first_logits(), decoder.next_logits(fed), decoder.next_logits(fed + 1)]
        ).float()

    @torch.inference_mode()
    def holds() -> bool:
        shared = logits(SharingDecoder(network, rows, 3, 64), len(rows))
        plain = torch.cat([logits(PlainDecoder(network, [row]), 1) for row in rows], dim=1)
        shared, plain = (each - each.mean(-1, keepdim=True) for each in (shared, plain))
        errors = (shared - plain).norm(dim=-1) / plain.norm(dim=-1)
        return bool(errors.max() <= max(1e-3, 20 * torch.finfo(network.dtype).eps))

    return _passes(holds)


def _passes(check: Callable[[], bool]) -> bool:
    """Each architecture refuses a layout in its own way. A plainer one needs less memory too."""
    try:
        return check()
    except Exception:
        return False


def _alone(
    network: Network,
    queries: Sequence[Query],
    index: int,
    positions: range,
    edited: Site | None = None,
) -> Tensor:
    batch = Plain([queries[index]], masked=network.is_encoder).batch(
        [TokenRow([0], len(queries[index].tokens))], network.device, network.dtype
    )
    return _hidden_states(network, replace(batch, members=[index]), queries, [positions], edited)


@torch.inference_mode()
def _hidden_states(
    network: Network,
    batch: TokenBatch,
    queries: Sequence[Query],
    positions: list[range],
    edited: Site | None,
    last: int = -1,
) -> Tensor:
    """The outputs of the blocks up to `last` at the positions, (layers, positions, width)."""
    sites = list(map(Site, range(last % len(network.blocks) + 1)))
    run = Pass(network, batch, queries)
    if edited is not None and batch.resumes:
        with run.remembering([edited.resume_layer]):
            run.run_to(edited.resume_layer)
    with (
        run.changing([Hook(edited, run.positions, _partly_zeroed)] if edited else []),
        run.reading(sites, Spans(run.slots(positions))) as read,
    ):
        run.run_to(sites[-1].layer)
    return torch.stack([read[site] for site in sites[max(0, edited.layer) if edited else 0 :]])


def _errors(actual: Tensor, expected: Tensor) -> Tensor:
    lengths: Tensor = expected.norm(dim=-1).clamp(min=1e-30)
    return torch.div((actual - expected).norm(dim=-1), lengths)


def _same(actual: Tensor, expected: Tensor) -> bool:
    return bool(_errors(actual, expected).max() <= _UNCHANGED)


def is_close(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    # Another order of summation moves a hidden state by a unit or two of rounding, and more in the
    # last blocks, so layers are averaged.
    return bool(
        _errors(actual, expected).mean(dim=0).max() <= max(1e-4, 5 * torch.finfo(dtype).eps)
    )
