"""One weighted graph as GraphML."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from connectome_runtime.errors import InputError

NAME_ATTRIBUTES = ("name", "dn_name", "label")  # dn_name is Connectome Mapper's
WEIGHT_ATTRIBUTES = ("weight", "number_of_fibers")

_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
_KEY = '<key id="{0}" for="{1}" attr.name="{0}" attr.type="{2}"/>\n'
_EDGE = '<edge source="%d" target="%d"><data key="weight">%.7g</data></edge>\n'


def read(path: Path, key: str | None, max_nodes: int) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The weights and the nodes' names. Numbered nodes come in numerical order, others as listed.

    `key` is the edge attribute to read. Parallel edges add up, and bare edges weigh 1.
    """
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not GraphML: {error}") from error
    if len(graphs := root.findall(".//{*}graph")) != 1:
        raise InputError(f"{path} holds {len(graphs)} graphs; expected one")
    nodes, edges = graphs[0].findall("{*}node"), graphs[0].findall("{*}edge")
    if len(nodes) > max_nodes:
        raise InputError(f"{path} has {len(nodes)} regions, over the limit of {max_nodes}")
    numbered = all(node.get("id", "").isdecimal() for node in nodes)
    if numbered:
        nodes.sort(key=lambda node: float(node.attrib["id"]))
    ids = [node.get("id", "") for node in nodes]
    place = {id_: index for index, id_ in enumerate(ids)}
    if len(place) < len(ids):
        raise InputError(f"{path}: two nodes have the same id")

    values = _weights(path, _attributes(root, "edge", edges), key) or ["1"] * len(edges)
    weights = np.zeros((len(nodes), len(nodes)))
    directed = graphs[0].get("edgedefault") == "directed"
    for edge, value in zip(edges, values, strict=True):
        source, target = edge.get("source", ""), edge.get("target", "")
        try:
            first, second, weight = place[source], place[target], float(value or "")
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{path}: the edge from {source!r} to {target!r} needs two listed nodes and a"
                " number as its weight"
            ) from error
        weights[first, second] += weight
        if not directed:
            weights[second, first] += weight

    attributes = _attributes(root, "node", nodes)
    choices = [attributes.get(name, []) for name in NAME_ATTRIBUTES] + [ids]
    names = next((c for c in choices if c and all(c) and not _are_numbers(c)), None)
    return weights, tuple(map(str, names)) if names else None


def format_graph(
    weights: np.ndarray, names: Sequence[str] | None = None, positions: np.ndarray | None = None
) -> str:
    """Nodes are numbered from 1. One whose row is NaN is left out, lest it look unconnected."""
    keys = [("weight", "edge", "double")] + [("name", "node", "string")] * bool(names)
    keys += [(axis, "node", "double") for axis in "xyz" if positions is not None]
    nodes = []
    for index in np.flatnonzero(np.isfinite(weights).sum(axis=1) > 1).tolist():
        data = {"name": escape(_NOT_XML.sub(" ", names[index]))} if names else {}
        if positions is not None:
            data |= {axis: f"{x:.2f}" for axis, x in zip("xyz", positions[index], strict=True)}
        content = "".join(f'<data key="{key}">{value}</data>' for key, value in data.items())
        nodes.append(f'<node id="{index + 1}">{content}</node>\n')
    first, second = np.nonzero(np.triu(np.nan_to_num(weights), 1))
    edges = np.stack([first + 1, second + 1, weights[first, second]], axis=1)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
        f"{''.join(_KEY.format(*key) for key in keys)}"
        f'<graph edgedefault="undirected">\n{"".join(nodes)}'
        f"{_EDGE * len(edges) % tuple(edges.ravel().tolist())}</graph>\n</graphml>\n"
    )


def _attributes(
    root: ElementTree.Element, kind: str, elements: list[ElementTree.Element]
) -> dict[str, list[str | None]]:
    """Each attribute's text on each element. One name may have a key for each type of value."""
    columns: dict[str, list[str | None]] = {}
    by_key = {}
    for key in root.findall("{*}key"):
        if key.get("for", "all") in (kind, "all"):
            name = key.get("attr.name") or key.get("id", "")
            default = [key.findtext("{*}default")] * len(elements)
            by_key[key.get("id")] = columns.setdefault(name, default)
    for index, element in enumerate(elements):
        for data in element:
            if data.get("key") in by_key:
                by_key[data.get("key")][index] = (data.text or "").strip()
    return {name: column for name, column in columns.items() if any(column)}


def _weights(
    path: Path, attributes: dict[str, list[str | None]], key: str | None
) -> list[str | None] | None:
    usual = [name for name in attributes if name.casefold() in WEIGHT_ATTRIBUTES]
    choices = [key] if key else usual[:1] or [name for name in attributes if name != "id"]
    if len(choices) > 1 or (key and key not in attributes):
        raise InputError(
            f"{path}: which edge attribute is the weight? Write {path.name}:NAME, with one of:"
            f" {', '.join(attributes)}"
        )
    return attributes[choices[0]] if choices else None


def _are_numbers(names: Sequence[str | None]) -> bool:
    """Such as 12, or igraph's n12."""
    return all(re.fullmatch(r"n?[\d.]+", name or "") for name in names)
