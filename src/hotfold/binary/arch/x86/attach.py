"""The values and constants for the start-up code of a counting copy, `runtime_source/attach.s`, and for its guard."""

from hotfold.binary.arch.x86.runtime_source import source_lines
from hotfold.profile import places, storage

_VARIABLE = b"\0HOTFOLD_PROFILE="
_DIVERTED = b"hotfold: This counting copy cannot use its profile, so it counts into "
_LOST = b"hotfold: This counting copy cannot use its profile, so its counts are lost.\n"
# All but SIGKILL, SIGSTOP and SIGSYS. By this mask one copy knows the guard of another.
_GUARD_MASK = ~(1 << 8 | 1 << 18 | 1 << 30)


def constants(code_id: bytes, records: bytes, slot_header: bytes, profile: bytes) -> dict[str, bytes]:
    """What `attach_lines` names."""
    texts = {
        "DEFAULT_PATH": profile,
        "SIBLING_SUFFIX": places.sibling_suffix(code_id).encode(),
        "SPARE_PATH": places.spare_path(code_id, profile, 0).encode(),
        "ENVIRON": b"/proc/self/environ",
        "AUXV": b"/proc/self/auxv",
        "VARIABLE": _VARIABLE,
        "DIVERTED": _DIVERTED,
        "LOST": _LOST,
    }
    tables = {"NEW_HEADER": storage.header_page(code_id), "PLAN": records, "NEW_SLOT": slot_header}
    return tables | {name: text + b"\0" for name, text in texts.items()}


def attach_lines(plan_bytes: int, slot_bytes: int, is_private: bool) -> list[str]:
    """A private profile is the only file that is tried, and gets no guard."""
    return source_lines(
        "attach.s",
        IS_PUBLIC=not is_private,
        BYTES_AFTER_USER=len(places.SPARE_SUFFIX),
        VARIABLE_BYTES=len(_VARIABLE),
        LOST_BYTES=len(_LOST),
        DIVERTED_BYTES=len(_DIVERTED),
        GUARD_MASK=_GUARD_MASK,
        HEADER_BYTES=storage.HEADER.size,
        END_FIELD=storage.END_FIELD,
        OWNER_FIELD=storage.OWNER_FIELD,
        SIZE_FIELD=storage.SIZE_FIELD,
        PLAN_FIELD=storage.PLAN_FIELD,
        SLOT_KIND=storage.SLOT,
        PLAN_BYTES=plan_bytes,
        SLOT_BYTES=slot_bytes,
        MOST_GROWTH=storage.PAGE_BYTES + plan_bytes + slot_bytes,
    )


def guard_lines(slot_bytes: int) -> list[str]:
    return source_lines("guard.s", SLOT_BYTES=slot_bytes)


def end_signal_lines() -> list[str]:
    return source_lines("end_signal.s")


def hook_lines(goes_on: bool) -> list[str]:
    """Attach, and then go on to `ORIGINAL` or return."""
    return ["endbr64", "call ATTACH", "jmp ORIGINAL" if goes_on else "ret"]
