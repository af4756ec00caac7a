"""Random names for what a shared copy must not name, and the key that leads back from them."""

import csv
import secrets
from pathlib import Path, PurePosixPath

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.files import printable, replacing
from avpdn_stream.core.tables import from_text, write_table

COLUMNS = ("pseudonym", "kind", "original", "study")


class Key:
    """A key that exists already is kept and added to, so a second copy has the same names."""

    def __init__(self, path: Path, study: Path) -> None:
        self.path, self._study = path, printable(str(study.resolve()))
        self._pseudonyms: dict[tuple[str, str, str], str] = {}
        if not path.exists():
            return
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            delimiter = max(",;\t", key=file.readline().count)  # A spreadsheet may have saved it.
            file.seek(0)
            header, *rows = [*filter(any, csv.reader(file, delimiter=delimiter))] or [[]]
        if tuple(header) != COLUMNS or any(len(row) != len(COLUMNS) for row in rows):
            raise UsageError(f"{path}: exists, and is no key that share wrote; give another --key")
        for pseudonym, kind, original, of_study in (map(from_text, row) for row in rows):
            self._pseudonyms[kind, original, of_study] = pseudonym

    def pseudonym(self, kind: str, original: str) -> str:
        """It is random, so not even the order of the names says anything."""
        fresh = f"{kind}-{''.join(secrets.choice('bcdfghjkmnpqrstvwxz') for _ in range(8))}"
        return self._pseudonyms.setdefault((kind, printable(original), self._study), fresh)

    def place_of(self, recording: str) -> PurePosixPath:
        """Recordings that shared a folder still do."""
        folders = reversed(PurePosixPath(recording).parents[:-1])
        names = [self.pseudonym("folder", str(folder)) for folder in folders]
        return PurePosixPath(*names, self.pseudonym("recording", recording))

    def note_image(self, pseudonym: str, original: str) -> None:
        self._pseudonyms["image", printable(original), self._study] = pseudonym

    def write(self) -> None:
        with replacing(self.path) as draft:
            draft.touch(0o600)
            rows = ((pseudonym, *named) for named, pseudonym in self._pseudonyms.items())
            write_table(draft, COLUMNS, rows)
