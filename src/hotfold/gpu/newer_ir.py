"""Respelling the text of Triton's IR, whose LLVM is newer than any that we can load.

Only notation changes: the triple, which now names the GPU, and floating-point literals. Anything else that is new
makes the parser or the verifier refuse the file.
"""

import re
import struct

from hotfold.gpu.dialects import TRITON_SOURCE

_TRIPLE = re.compile(r'(?m)^(target triple = ")amdgpu(\d+)\.(\w\w)-')
_TOKEN = re.compile(
    r'"[^"]*"|;.*|[%@!][-\w.$]+|\b(?P<type>half|bfloat|float|double)\b'
    r"|(?<![-+\w.$])(?P<literal>f0x[0-9A-F]+|[-+](?:inf|qnan)|-?\d+\.\d+(?:e[-+]\d+)?)(?![\w.$:])"
)
_HEX_PREFIXES = {"half": "0xH", "bfloat": "0xR", "double": "0x"}


def respell(data: bytes) -> tuple[bytes, str | None]:
    """The IR, and the GPU that its triple named. IR from other tools comes back as it is."""
    if not re.search(rb'(?m)^(source_filename = "%b"|target triple = "amdgpu\d)' % TRITON_SOURCE.encode(), data[:4096]):
        return data, None
    text = data.decode("latin-1")
    triple = _TRIPLE.search(text)
    type_name = "double"

    def respell_token(token: re.Match[str]) -> str:
        nonlocal type_name
        type_name = token["type"] or type_name  # A literal has the type that was named last.
        return _literal(token["literal"], type_name) if token["literal"] else token[0]

    text = _TOKEN.sub(respell_token, _TRIPLE.sub(r"\1amdgcn-", text))
    return text.encode("latin-1"), triple and f"gfx{triple[2]}{triple[3]}"


def _literal(text: str, type_name: str) -> str:
    """Older LLVMs want a decimal to be exact in its type, and take the bits of a double for any type."""
    try:
        if text.startswith("f0x"):
            if type_name in _HEX_PREFIXES:
                return _HEX_PREFIXES[type_name] + text[3:]
            number = struct.unpack(">f", bytes.fromhex(text[3:]))[0]
        else:
            number = float(text.replace("qnan", "nan"))
        if type_name == "bfloat":
            bits = int.from_bytes(struct.pack(">f", number))
            return f"0xR{bits + 0x7FFF + (bits >> 16 & 1) >> 16:04X}"
        code = {"half": "e", "float": "f", "double": "d"}[type_name]
        return "0x" + struct.pack(">d", *struct.unpack(code, struct.pack(code, number))).hex().upper()
    except (ValueError, OverflowError, struct.error):
        return text  # For the parser to refuse, with its line.
