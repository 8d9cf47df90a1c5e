"""The layout of a context profile, version 1. `runtime.c` defines these structures, and explains them."""

import struct

DEFAULT_PATH = "hotfold.contexts"
MAGIC = b"HFCTXT\r\n"
VERSION = 1
PAGE_BYTES = 4096
CAPACITY_BYTES = 1 << 30

HEADER = struct.Struct("<8sIIIII4xQ")  # magic, version, reserved, used, lanes, modules, lost
NAMES = struct.Struct("<IIQ")  # next, bytes, id
LANE = struct.Struct("<IIII12x?51x")  # next, table, root, overflow, imported
TABLE = struct.Struct("<II8x")  # mask, used
ENTRY = struct.Struct("<IIQ")  # slot, edge, function
EDGE = struct.Struct("<IiQ")  # tag, distance, count
NODE = struct.Struct("<QIIIIII")  # function, parent_slot, lane, mark, slot_count, counter_count, parent

EDGE_BYTES, NODE_BYTES, COUNTER_BYTES = EDGE.size, NODE.size, 8
NODE_MARK, NO_CALLER = 2, 4  # Even tags, which no function has.
ROOT, OVERFLOW = 0, 1  # The function ids of a lane's two top nodes.
ALIAS = 1  # A bit of an entry's link to its edge: the edge belongs to another slot.


def tag_of(function_id: int) -> int:
    return function_id & 0xFFFFFFFF | 1


def node_bytes(slot_count: int, counter_count: int) -> int:
    return NODE_BYTES + slot_count * EDGE_BYTES + counter_count * COUNTER_BYTES
