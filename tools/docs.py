"""The site's custom build steps: notebook processors that nbdev runs, and a check of the built pages' links."""

import sys
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, override
from urllib.parse import unquote, urlsplit


def drop_widget_views(cell: Any) -> None:
    """A saved widget has no kernel on the site, so only its static image or its stored frames stay."""
    for output in cell.get("outputs", ()):
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)


def label_exported_source(cell: Any) -> None:
    """As nbdev's add_fold, whose options would duplicate those of a cell that is already folded."""
    if cell.cell_type == "code" and "exports" in cell.directives_ and "#| code-fold" not in cell.source:
        cell.source = f"#| code-fold: show\n#| code-summary: Exported source\n{cell.source}"


class PageParser(HTMLParser):
    """Collects the links and element ids of one page."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.ids: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if name in ("href", "src") and value]
        self.ids |= {value for name, value in attrs if name == "id" and value}


def find_broken_links(site_directory: Path) -> list[str]:
    """Links within the site, anchors included, whose target is missing. Links to other sites are not followed."""
    pages, broken_links = {path.resolve(): PageParser(path) for path in site_directory.rglob("*.html")}, []
    for path, page in pages.items():
        for link in map(urlsplit, page.links):
            if link.scheme or link.netloc:
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            is_anchor_missing = link.fragment and target in pages and unquote(link.fragment) not in pages[target].ids
            if not target.exists() or target.suffix == ".ipynb" or is_anchor_missing:
                broken_links.append(f"{path.relative_to(site_directory.resolve())}: {link.geturl()}")
    print(f"{len(pages)} pages, {len(broken_links)} broken links")
    return broken_links if pages else [f"{site_directory} has no pages"]


if __name__ == "__main__":
    sys.exit("\n".join(find_broken_links(Path(sys.argv[1]))) or None)
