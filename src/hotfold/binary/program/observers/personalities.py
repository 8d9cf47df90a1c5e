"""What the routine that reads a function's exception table makes of that table."""

from enum import Enum, auto

from hotfold.binary.formats.unwind.eh_frame import Personality
from hotfold.binary.program.code_index import CodeIndex

_READ_CONTENTS_ONLY = ("__gxx_", "__gcc_", "rust_eh_", "__gnat_", "__gnu_objc_", "__objc_")
_COMPARE_ADDRESSES = ("__gdc_", "_d_eh_", "__gccgo_")


class TableUse(Enum):
    CONTENTS = auto()  # Each fragment of a function may have a table of its own.
    IDENTITY = auto()  # It tells by the table's address whether two exceptions met in one function, as D's does.
    UNKNOWN = auto()  # The table may have another format.


def table_use(code: CodeIndex, personality: Personality | None) -> TableUse:
    """A routine without a name, as in a stripped file, may be any of those that read the usual format."""
    if personality is None:
        return TableUse.UNKNOWN
    name, address = "", personality.address
    if personality.is_indirect:
        name, address = code.import_name(address), code.relocations.pointer_at(address) or 0
    name = name or code.callee_name(address)
    if name.startswith(_READ_CONTENTS_ONLY):
        return TableUse.CONTENTS
    return TableUse.IDENTITY if not name or name.startswith(_COMPARE_ADDRESSES) else TableUse.UNKNOWN
