"""Getting a source's files, and no others, with git."""

import re
import subprocess
from pathlib import Path

from corpus.sources import COMMITS, Source


def download(source: Source, downloads: Path) -> list[tuple[str, Path]]:
    """Return the speaker and the place of each file. What an earlier run fetched is not fetched again."""
    clone, commit = downloads / source.repository, COMMITS[source.repository]

    def git(*arguments: str, given: str | None = None) -> str:
        return subprocess.check_output(["git", "-C", clone, *arguments], input=given, encoding="utf-8")

    clone.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet")
    git("config", "remote.origin.url", f"https://github.com/{source.repository}")
    git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", commit)
    names = git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    found = [match for name in names if (match := re.search(source.pattern, name)) and not re.search(source.but, name)]
    if not found:
        raise ValueError(f"no file of {source.repository} matches {source.pattern}")
    patterns = "".join(f"/{re.escape(match.string)}\n" for match in found)
    git("sparse-checkout", "set", "--no-cone", "--stdin", given=patterns)
    git("checkout", "--quiet", commit)
    return [(match.groupdict().get("who", ""), clone / match.string) for match in found]
