"""What an application's measured shares say about its gain. These are bounds and reasons, never timings."""

from hotfold.application.manifest import Manifest

_NOTABLE = 0.1


def sentences(manifest: Manifest) -> list[str]:
    optimized = sum(entry.share for entry in manifest.files if entry.rewrite)
    refused = sum(entry.share for entry in manifest.files if entry.refused)
    found = [
        f"The optimized files took {optimized:.0%} of the CPU time, and only that part can get faster."
        if any(entry.rewrite for entry in manifest.files)
        else "No file was optimized, so nothing gets faster."
    ]
    for share, place in (
        (manifest.kernel_share, "the kernel"),
        (manifest.generated_share, "generated code"),
        (refused, "files that were refused"),
    ):
        if share >= _NOTABLE:
            found.append(f"{share:.0%} is spent in {place}, which hotfold cannot change.")
    return found
