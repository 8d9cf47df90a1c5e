"""The `report.html` of an application's folder. It needs no other file."""

from html import escape

from hotfold.application.manifest import Manifest
from hotfold.files import StrPath
from hotfold.report.conclusions import sentences
from hotfold.report.text import printable, styled


def render(manifest: Manifest, folder: StrPath = "DIR") -> str:
    title = _text(f"hotfold report: {manifest.program} in {folder}")
    places = [(entry.share, entry.path, entry.reason or "optimized") for entry in manifest.files]
    places += [(manifest.kernel_share, "The kernel", ""), (manifest.generated_share, "Generated code", "")]
    rows = (
        f'<tr><td>{share:.1%}<td class="text">{_text(name)}<td class="text">{_text(done)}'
        for share, name, done in sorted(places, key=lambda place: -place[0])
    )
    return "\n".join(
        [
            styled("application.html"),
            f"<title>{title}</title><h1>{title}</h1>",
            *(f"<p>{_text(sentence)}" for sentence in sentences(manifest)),
            "<h2>Where the time goes</h2><table>",
            *rows,
            "</table>",
        ]
    )


def _text(text: str) -> str:
    return escape(printable(text))
