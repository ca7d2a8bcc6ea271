"""A MkDocs hook. The pages are written to be read in the repository too, which has two effects.

A link may lead to a file outside docs/, which then gets a page under repository/. And a `|` in a
table's code is escaped, which MkDocs would show.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")
_PICTURES = (".gif", ".jpg", ".png", ".svg")


def _address(path):
    """The place of a file or folder in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    suffix = "" if path.suffix in (".md", *_PICTURES) else ".md"
    return f"repository/{path.relative_to(ROOT).as_posix()}{suffix}"


def _markdown(path):
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.name[0] not in "._")
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    text = path.read_text("utf-8", errors="replace")
    return text if path.suffix == ".md" else f"{title}````{path.suffix[1:]}\n{text}\n````\n"


def on_files(files, config):
    def relinked(text, source):
        def relink(link):
            target = (source.parent / link[0]).resolve()
            if not (target.exists() and target.is_relative_to(ROOT)):
                return link[0]  # MkDocs reports it.
            if not target.is_relative_to(DOCS) and _address(target) not in files.src_uris:
                add(target)
            return os.path.relpath(_address(target), Path(_address(source)).parent)

        return _LINK.sub(relink, text)

    def add(path):
        inclusion = InclusionLevel.NOT_IN_NAV
        file = File.generated(config, _address(path), abs_src_path=str(path), inclusion=inclusion)
        files.append(file)
        if path.suffix not in _PICTURES:
            file.content_string = relinked(_markdown(path), path)

    for page in files.documentation_pages():
        page.content_string = relinked(page.content_string, DOCS / page.src_uri)
    return files


def on_page_markdown(markdown, **_):
    def unescape(row):
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape, markdown, flags=re.MULTILINE)
