"""The edit that hands a traced function's gradients to a ledger."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.graph import Body, Value
from tfnb.capture.twins.ordering import tap_after
from tfnb.capture.watch.flow import Flow, Site, site_of
from tfnb.capture.watch.ledger import Ledger


def gradient_edit(flow: Flow, ledger: Ledger) -> Edit:
    """One tap for each backward pass. It precedes the update, so the ledger can read weights."""
    functions = {site[-1] for site in flow.gradients}

    def apply(body: Body) -> None:
        if (site := site_of(body)) not in flow.gradients:
            return
        places = {name: place for place, name in enumerate(body.nodes)}
        updates = flow.updates.get(site, {})
        for gradients in _passes(flow, site, places):
            last = max((ref.partition(":")[0] for ref in gradients.values()), key=places.__getitem__)
            values = [Value(body, ref) for ref in gradients.values()]
            own = [body.nodes[name] for name, keys in updates.items() if not keys.isdisjoint(gradients)]
            callback = _callback(ledger, list(gradients), compiled=site in flow.compiled)
            tap_after(body.nodes[last], callback, values, own)

    return Edit(
        frozenset(),
        lambda node: None,
        wants=lambda function: function.signature.name in functions,
        apply_body=apply,
    )


def _passes(flow: Flow, site: Site, places: Mapping[str, int]) -> list[dict[int, str]]:
    """Each variable's gradient, in groups that no update parts and that hold no variable twice."""
    cuts = sorted(places[name] for name, keys in flow.updates.get(site, {}).items() if keys)
    groups: dict[int, list[dict[int, str]]] = defaultdict(lambda: [{}])
    for place, key, ref in sorted(
        (places[ref.partition(":")[0]], key, ref) for ref, key in flow.gradients[site]
    ):
        stretch = groups[bisect(cuts, place)]
        if key in stretch[-1]:
            stretch.append({})
        stretch[-1][key] = ref
    return [group for stretch in groups.values() for group in stretch]


def _callback(ledger: Ledger, keys: list[int], compiled: bool) -> Callable[..., None]:
    def step(recorder: object, *gradients: NDArray[Any]) -> None:
        ledger.step(dict(zip(keys, gradients, strict=True)), compiled)

    return step
