"""Build the API reference from the docstrings: `python docs/reference.py FOLDER`. A broken link fails the build."""

import html
import inspect
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import icgeom


def _adopt_private_bases(kind: type, public: list[type]) -> None:
    """Their members have no page of their own to link to."""
    for base in kind.__mro__[1:]:
        if base.__module__.startswith("icgeom") and base not in public:
            members = dict.fromkeys(inspect.get_annotations(base), inspect.Signature.empty) | dict(vars(base))
            for name in members.keys() - vars(kind).keys():
                if not name.startswith("_"):
                    setattr(kind, name, members[name])


def build(folder: Path) -> list[str]:
    """Returns what pdoc could not resolve."""
    import pdoc

    public = {name: getattr(icgeom, name) for name in dir(icgeom) if not name.startswith("_")}
    vars(icgeom).update(public, __all__=list(public))  # pdoc sees only what is loaded and listed.
    modules = (icgeom, *filter(inspect.ismodule, public.values()))
    kinds = list(filter(inspect.isclass, (getattr(module, name) for module in modules for name in module.__all__)))
    for kind in kinds:
        _adopt_private_bases(kind, kinds)
    pdoc.render.configure(docformat="google", show_source=False, footer_text=f"icgeom {icgeom.__version__}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        pdoc.pdoc("icgeom", output_directory=folder)
    return [str(each.message) for each in caught if "pdoc" in Path(each.filename).parts]


def broken_links(folder: Path) -> Iterator[str]:
    """Links to no page or anchor, and dotted names in the text that icgeom does not have."""
    pages = {page.resolve(): page.read_text(encoding="utf-8") for page in sorted(folder.rglob("*.html"))}
    for page, text in pages.items():
        text = re.sub(r"(?s)<script.*?</script>", "", text)
        for link in re.findall(r'href="([^"]*)"', text):
            parts = urlsplit(html.unescape(link))
            target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            if not parts.scheme and (
                target not in pages or (parts.fragment and f'id="{parts.fragment}"' not in pages[target])
            ):
                yield f"{page.name}: {link}"
        for name in re.findall(r"<code>(icgeom(?:\.\w+)+)", text):
            try:
                pkgutil.resolve_name(name)
            except (ImportError, AttributeError):
                yield f"{page.name}: {name}"


if __name__ == "__main__":
    out = Path(sys.argv[1])
    problems = [*build(out), *broken_links(out)]
    print(f"The reference is in {out / 'index.html'}.")
    sys.exit("\n".join(problems) or 0)
