"""Writing LLVM's contexts as one lane of a profile of ours. Programs can add to the file, but never to that lane."""

import struct
from collections.abc import Sequence

from hotfold.calltree import layout
from hotfold.calltree.descriptions import INDIRECT, UNHANDLED, Description, encode
from hotfold.calltree.name_hash import hash64
from hotfold.calltree.yaml_reader import Context

_LANE_AT = layout.PAGE_BYTES


def build_store(roots: Sequence[Context], flat: Sequence[Context]) -> bytes:
    data = bytearray(_LANE_AT + layout.LANE.size)

    def append(*pieces: bytes, unit: int = layout.EDGE_BYTES) -> int:
        start = len(data)
        data.extend(b"".join(pieces))
        data.extend(bytes(-len(data) % unit))
        return start

    def append_node(identity: int, parent: int, slot: int, slot_count: int, counters: Sequence[int]) -> int:
        head = layout.NODE.pack(identity, slot, _LANE_AT, layout.NODE_MARK, slot_count, len(counters), parent)
        return append(head, bytes(slot_count * layout.EDGE_BYTES), struct.pack(f"<{len(counters)}Q", *counters))

    tops = [append_node(kind, 0, 0, 1, ()) for kind in (layout.ROOT, layout.OVERFLOW)]
    pending = [(top, 0, context) for top, group in zip(tops, (roots, flat), strict=True) for context in group]
    descriptions, entries = {}, []
    for parent, index, context in pending:
        description = _describe(context)
        descriptions[description.id] = description
        slot = parent + layout.node_bytes(index, 0)
        node = append_node(description.id, parent, slot, len(description.slots), context.counters[1:])
        edge = append(layout.EDGE.pack(layout.tag_of(description.id), node - len(data), context.counters[0]))
        entries.append(layout.ENTRY.pack(slot, edge, description.id))
        for site, callees in enumerate([*context.callsites, context.unhandled]):
            pending += [(node, site, callee) for callee in callees]

    table = append(layout.TABLE.pack(len(entries), len(entries)), *entries, bytes(layout.ENTRY.size))
    names = encode(descriptions.values())
    modules = append(layout.NAMES.pack(0, len(names), hash64(names.hex())), names, unit=layout.PAGE_BYTES)
    layout.LANE.pack_into(data, _LANE_AT, 0, table, *tops, True)
    layout.HEADER.pack_into(data, 0, layout.MAGIC, layout.VERSION, len(data), len(data), _LANE_AT, modules, 0)
    return bytes(data)


def _describe(context: Context) -> Description:
    slots = (INDIRECT,) * len(context.callsites) + ((UNHANDLED,) if context.unhandled else ())
    shape = (context.guid, str(context.guid), len(context.counters) - 1, slots)
    return Description(hash64(repr((shape, context.root_entries))), *shape, root_entries=context.root_entries)
