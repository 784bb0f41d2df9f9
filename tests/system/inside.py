"""A running sandbox that tries file operations on request."""

from pathlib import Path
from typing import Any

from world import PYTHON, Word, World

ATTEMPT = (Path(__file__).parent / "programs/attempt.py").read_text()


class Inside:
    def __init__(self, world: World, *flags: Word, **options: Any) -> None:
        self.process = world.start(*flags, "--", PYTHON, "-ISc", ATTEMPT, **options)
        assert self.attempt("stat /") == "ok"

    def attempt(self, act: str) -> str:
        self.process.tell(act)
        answer = self.process.line()
        assert answer, self.process.finish()
        return answer

    def expect(self, table: str) -> None:
        """Each line is an act and then its outcome: ok, an error's name, or `refused` for any."""
        for line in table.strip().splitlines():
            act, expected = line.strip().rsplit(None, 1)
            answer = self.attempt(act)
            assert answer == expected or (expected == "refused" and answer[0] == "E"), (
                f"{act.strip()}: {answer}, not {expected}")

    def expect_fixed(self, *paths: str | Path) -> None:
        """These cannot be renamed, removed or replaced."""
        for path in paths:
            self.expect(f"""
                rename {path} moved-away    refused
                unlink {path}               refused
                rmdir {path}                refused
                replace {path}              refused""")

    def expect_protected(self, *paths: str | Path) -> None:
        """These files can be read, and changed in no way."""
        self.expect_read_only(*paths)
        self.expect_fixed(*paths)

    def expect_read_only(self, *paths: str | Path) -> None:
        """The same, except that the broker lets a protected name below the top be removed."""
        for path in paths:
            self.expect(f"""
                read {path}             ok
                write {path}            EROFS
                truncate {path}         EROFS
                chmod {path}            EROFS
                replace {path}          refused
                link {path} other-name  refused""")

    def expect_reserved(self, *paths: str | Path) -> None:
        """These absent names cannot come to be."""
        for path in paths:
            self.expect(f"""
                create {path}       refused
                mkdir {path}        refused
                symlink . {path}    refused""")
        self.expect_fixed(*paths)

    def leave(self) -> None:
        self.process.finish().ok()


def expect_inside(world: World, flags: str, table: str, **options: Any) -> None:
    """Start a sandbox with these flags, check the table there, and end it."""
    inside = Inside(world, *flags.split(), **options)
    inside.expect(table)
    inside.leave()
