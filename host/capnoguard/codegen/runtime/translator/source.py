"""A parsed Python file with its comments, and the error that locates a construct in it."""

import ast
import io
import re
import tokenize

from capnoguard.errors import InputError

_DIRECTIVE_PATTERN = re.compile(r"(fmt:|noqa|type:|pragma)")


class SubsetError(InputError):
    """Python source is outside the portable subset. The message starts with the file and line."""


class SourceFile:
    """The syntax tree of `text`. `path` is used only in messages and comments."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self._lines = text.splitlines()
        try:
            self.tree = ast.parse(text, path)
        except SyntaxError as error:
            raise SubsetError(f"{path}:{error.lineno}: {error.msg}") from error
        self._comments: dict[int, str] = {}  # by line number; `ast` drops them
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            comment = token.string.removeprefix("#").strip()
            if token.type == tokenize.COMMENT and not _DIRECTIVE_PATTERN.match(comment):
                self._comments[token.start[0]] = comment

    def create_error(self, node: ast.AST, reason: str) -> SubsetError:
        return SubsetError(f"{self.path}:{getattr(node, 'lineno', 1)}: {reason}")

    def create_unsupported_error(self, node: ast.AST) -> SubsetError:
        first_line = ast.unparse(node).splitlines()[0]
        return self.create_error(node, f"`{first_line}` is outside the portable subset")

    def get_text(self, node: ast.expr) -> str:
        """Return the spelling of a node that is on one line."""
        line = self._lines[node.lineno - 1].encode()
        return line[node.col_offset : node.end_col_offset].decode()

    def format_leading_comments(self, line_number: int) -> list[str]:
        """Return, as C, the comment lines and blank lines directly above `line_number`."""
        first = line_number
        while first > 1 and self._lines[first - 2].strip()[:1] in ("", "#"):
            first -= 1
        lines: list[str] = []
        paragraph: list[str] = []
        for number in range(first, line_number):
            if number in self._comments:
                paragraph.append(self._comments[number])
            elif not self._lines[number - 1].strip():
                lines += format_comment("\n".join(paragraph))
                paragraph = []
                if lines[-1:] != [""]:
                    lines.append("")
        return lines + format_comment("\n".join(paragraph))

    def format_trailing_comment(self, first_line: int, last_line: int | None) -> str:
        """Return the comments on the given lines as one C comment after two spaces, or ""."""
        numbers = range(first_line, (last_line or first_line) + 1)
        text = " ".join(self._comments[number] for number in numbers if number in self._comments)
        return f"  {format_comment(text)[0]}" if text else ""


def format_comment(text: str | None) -> list[str]:
    """Return the lines of a C comment that contains `text`, or no lines if there is no text."""
    if not text:
        return []
    # A space breaks up each comment delimiter and trigraph.
    lines = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text).splitlines()
    if len(lines) == 1:
        return [f"/* {lines[0]} */"]
    return [f"/* {lines[0]}", *(f" * {line}".rstrip() for line in lines[1:]), " */"]


def strip_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements of `body` other than its docstring or a `...` placeholder."""
    if body and isinstance(body[0], ast.Expr) and isinstance(body[0].value, ast.Constant):
        return body[1:]
    return body
