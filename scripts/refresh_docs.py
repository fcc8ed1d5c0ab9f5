"""Run the manual's pages in a Jupyter kernel, and write their outputs and pictures into them.

python scripts/refresh_docs.py [PAGE ...]

docs/contributing.md says which blocks are run, and where their results go.
"""

import argparse
import base64
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from hbstan.engine.build import build_all

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These take many minutes or need PyTorch, so they are run only when they are named.
LONG_STUDIES = ("phrase_structure", "unlabelled", "image_digits", "pixel_labels", "shared_body")

_EXAMPLE = re.compile(
    r"^(?P<source>```(?P<language>python|console)\n(?P<code>(?s:.*?))^```\n)"
    r"(?:\n```text\n(?P<text>(?s:.*?))^```\n)?"
    r"(?P<pictures>(?:\n!\[.*\]\(.*\)\n)*)",
    re.MULTILINE,
)
_SET_UP = """
%matplotlib inline
import sys, warnings, hbstan, pandas
sys.path.append({scripts!r})
pandas.set_option("display.width", 120, "display.max_columns", 20, "display.max_colwidth", 80)
for category in (hbstan.ConvergenceWarning, hbstan.DataWarning, RuntimeWarning):
    warnings.simplefilter("error", category)
"""
# %reset would clear the names too, but takes longer than most pages do.
_START_IN = """
import os
os.chdir({folder!r})
for _name in get_ipython().run_line_magic("who_ls", ""):
    del globals()[_name]
"""
_COMMAND = """
import subprocess, sys
command = [sys.executable, "-u", "-m", *{arguments!r}]
print(subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout)
"""


@dataclass(frozen=True)
class Output:
    text: str
    pictures: list[bytes]


@dataclass(frozen=True)
class Example:
    """A block of code on a page, and the results that the page shows for it."""

    code: str
    is_command: bool
    text: str
    picture_paths: list[Path]


def examples(page: Path) -> list[Example]:
    return [
        Example(
            code=found["code"],
            is_command=found["language"] == "console",
            text=(found["text"] or "").rstrip(),
            picture_paths=[page.parent / path for path in re.findall(r"\]\((.*)\)", found["pictures"])],
        )
        for found in _EXAMPLE.finditer(page.read_text(encoding="utf-8"))
    ]


@contextmanager
def kernel() -> Iterator[NotebookClient]:
    # With no folders to search, the kernel is this Python's own, whatever others the user has installed.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_spec_manager=specs, transport_encryption="auto")
    client = NotebookClient(new_notebook(), manager)
    with client.setup_kernel(cleanup_kc=True):
        _execute(client, _SET_UP.format(scripts=str(ROOT / "scripts")))
        yield client


def run(page: Path, client: NotebookClient, seed: int = 1) -> list[Output]:
    """Each example's output, from an empty namespace and folder. `seed` replaces the page's seeds of 1."""
    outputs = []
    with tempfile.TemporaryDirectory() as folder:
        _execute(client, _START_IN.format(folder=folder))
        for example in examples(page):
            code = re.sub(r"(random_state=|--seed )1\b", rf"\g<1>{seed}", example.code)
            if example.is_command:
                code = _COMMAND.format(arguments=shlex.split(code.removeprefix("$ ")))
            outputs.append(_execute(client, code))
            if len(outputs[-1].pictures) != len(example.picture_paths):
                raise ValueError(f"In {page}, put one image link after this block for each figure it draws:\n{code}")
        _execute(client, _START_IN.format(folder=str(ROOT)))  # out of the folder before it is removed
    return outputs


def _execute(client: NotebookClient, code: str) -> Output:
    client.nb.cells = [new_code_cell(code)]
    text, pictures = "", []
    # Standard error is left out, as it holds progress bars that depend on the machine's speed.
    for output in client.execute_cell(client.nb.cells[0], 0).outputs:
        data = output.get("data", {})
        if output.get("name") == "stdout":
            text += output.text
        elif "image/png" in data:
            pictures.append(base64.b64decode(data["image/png"]))
        elif "text/plain" in data and not data["text/plain"].startswith("<Axes"):
            text += data["text/plain"] + "\n"
    return Output("\n".join(line.rstrip() for line in text.rstrip().splitlines()), pictures)


def write(page: Path, outputs: list[Output]) -> None:
    for example, output in zip(examples(page), outputs):
        for path, picture in zip(example.picture_paths, output.pictures):
            path.write_bytes(picture)
    blocks = (f"\n```text\n{output.text}\n```\n" if output.text else "" for output in outputs)
    text = page.read_text(encoding="utf-8")
    text = _EXAMPLE.sub(lambda found: found["source"] + next(blocks) + found["pictures"], text)
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help=f"by default, all but {', '.join(LONG_STUDIES)}")
    pages = parser.parse_args().pages or [page for page in PAGES if page.stem not in LONG_STUDIES]
    list(build_all())  # or a page would show that a program is being built
    for page in filter(examples, pages):
        print(page, flush=True)
        with kernel() as client:
            write(page, run(page, client))


if __name__ == "__main__":
    main()
