"""Reads the sample data, which is not part of the repository."""

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_FOLDER = Path(os.environ.get("TESSERA_SAMPLE_DATA") or ROOT.parent / "shared" / "data")
LAYOUT = (
    "wmt14/newstest2014.{en,de}, sst2/dev.tsv, wikitext2/test.txt, imagenet/images/ and "
    "coco/images/"
)


@dataclass(frozen=True)
class Samples:
    """Each set's first `limit` items, or all of them."""

    folder: Path
    limit: int | None = None

    def news(self, language: str) -> list[str]:
        return self._lines(f"wmt14/newstest2014.{language}")[: self.limit]

    def reviews(self) -> list[str]:
        return [row.split("\t")[0].strip() for row in self._lines("sst2/dev.tsv")[1:]][: self.limit]

    def running_text(self) -> Path:
        return self.folder / "wikitext2" / "test.txt"

    def photos(self, name: str) -> list[bytes]:
        files = sorted((self.folder / name / "images").glob("*.jpg"))
        if not files:
            raise FileNotFoundError(f"no .jpg files in {self.folder / name / 'images'}")
        return [file.read_bytes() for file in files[: self.limit]]

    def _lines(self, name: str) -> list[str]:
        # Not splitlines(): it also splits at Unicode separators, which would misalign the pairs.
        return (self.folder / name).read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
