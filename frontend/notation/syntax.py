"""Parses the notation with Python's parser, and points at places in its text.

What Python lacks is first respelled in as many characters, so that every node keeps its column:

    O[y] max= I[2*y + r] where r in 0:2    ->    O[y] >>=  I[2*y + r] ;     r in 0<2
"""

import ast
import contextlib
import io
import keyword
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field

from te.errors import DefinitionError

_EXAMPLE = "Write a statement as in C[i, j] += A[i, k] * B[k, j], or with =, max= or min=."
_RESPELLED = {"max": ">>=", "min": "<<="}
_OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*=", ast.BitOr: "|=", ast.BitAnd: "&=",
    ast.RShift: "max=", ast.LShift: "min=",
}  # fmt: skip
_UNKNOWN_OPERATOR = f"The operator of a statement is one of =, {', '.join(_OPERATORS.values())}."


class Text:
    """The user's lines, without their indentation."""

    def __init__(self, text: str) -> None:
        self.lines = [line.strip() for line in text.expandtabs(1).splitlines()]

    def error_at(self, row: int, column: int, width: int, message: str) -> DefinitionError:
        line = self.lines[row - 1]
        carets = " " * column + "^" * max(min(width, len(line) - column), 1)
        return DefinitionError(f"Line {row} of the definition:\n  {line}\n  {carets}\n{message}")

    def error(self, node: ast.expr | ast.stmt, message: str) -> DefinitionError:
        line = self.lines[node.lineno - 1].encode()  # a node's columns count bytes
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, inside = line[: node.col_offset].decode(), line[node.col_offset : end].decode()
        return self.error_at(node.lineno, len(before), len(inside), message)

    @contextlib.contextmanager
    def blaming(self, node: ast.expr) -> Iterator[None]:
        """Gives a place to the errors of te's functions, and of Python's arithmetic on numbers."""
        try:
            yield
        except (TypeError, ValueError, ArithmeticError) as error:
            cause = None if isinstance(error, DefinitionError) else error
            raise self.error(node, str(error)) from cause


@dataclass(frozen=True)
class StatedRange:
    index: ast.Name
    begin: ast.expr
    end: ast.expr


@dataclass
class Statement:
    """`name[subscripts] operator value where ranges, conditions`."""

    target: ast.expr
    name: str
    subscripts: list[ast.expr]
    operator: str
    value: ast.expr
    ranges: dict[str, StatedRange] = field(default_factory=dict)
    conditions: list[ast.expr] = field(default_factory=list)

    @property
    def bounds(self) -> list[ast.expr]:
        return [x for stated in self.ranges.values() for x in (stated.begin, stated.end)]

    @property
    def expressions(self) -> list[ast.expr]:
        return [*self.subscripts, self.value, *self.conditions, *self.bounds]


def subscripts_of(node: ast.Subscript) -> list[ast.expr]:
    return list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]


def parse(text: Text) -> tuple[list[Statement], ast.expr | None]:
    """The statements, and what the text returns if it says so."""
    source, clauses = _respell(text)
    try:
        body = [node for node in ast.parse(source).body if not isinstance(node, ast.Pass)]
    except SyntaxError as error:
        row, column = min(error.lineno or 1, len(text.lines)), max((error.offset or 1) - 1, 0)
        reason = error.msg.partition(". ")[0]
        raise text.error_at(row, column, 1, f"Syntax error: {reason}. {_EXAMPLE}") from None
    statements: list[Statement] = []
    returned = None
    for node in body:
        if isinstance(node, ast.Return) and node.value and node is body[-1]:
            returned = node.value
        elif isinstance(node, ast.Return):
            raise text.error(node, "return goes on the last line, and names tensors.")
        elif (
            statements and isinstance(node, ast.Expr) and (node.lineno, node.col_offset) in clauses
        ):
            for item in node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]:
                _add_clause(text, statements[-1], item)
        else:
            statements.append(_statement(text, node))
    if not statements:
        raise DefinitionError(f"The definition has no statement. {_EXAMPLE}")
    return statements, returned


def _tokens(text: Text) -> list[tokenize.TokenInfo]:
    tokens = []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # the parser words it better
        for token in tokenize.generate_tokens(io.StringIO("\n".join(text.lines)).readline):
            if token.type not in (tokenize.COMMENT, tokenize.NL) and token.string != " ":
                tokens.append(token)
    return tokens


def _ends_operand(token: tokenize.TokenInfo) -> bool:
    is_name = token.type == tokenize.NAME and not keyword.iskeyword(token.string)
    return is_name or token.type == tokenize.NUMBER or token.string in (")", "]", "True", "False")


def _respell(text: Text) -> tuple[str, set[tuple[int, int]]]:
    """Python source, and the places where the contents of `where` clauses start."""
    lines, tokens = list(text.lines), _tokens(text)
    clauses = set()
    depth, in_clause = 0, False

    def put(token: tokenize.TokenInfo, spelling: str) -> None:
        (row, begin), (_, end) = token.start, token.end
        lines[row - 1] = lines[row - 1][:begin] + spelling.ljust(end - begin) + lines[row - 1][end:]

    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        word = token.string
        depth += (before.string in ("(", "[", "{")) - (before.string in (")", "]", "}"))
        if depth:
            continue
        if word in _RESPELLED.values():
            raise text.error_at(*token.start, len(word), _UNKNOWN_OPERATOR)
        if word == "!" and before.string.endswith("="):
            message = "Drop the !. A reduction into a new tensor starts from its identity."
            raise text.error_at(*token.start, 1, message)
        if word in _RESPELLED and after.string == "=" and _ends_operand(before):
            put(token, _RESPELLED[word])
            put(after, "")
        elif word == "where" and (_ends_operand(before) or before.type == tokenize.NEWLINE):
            if after.type in (tokenize.NEWLINE, tokenize.ENDMARKER):
                raise text.error_at(*token.start, len(word), "Add a range, as in where r in 0:3.")
            put(token, "," if in_clause else ";" if _ends_operand(before) else "pass;")
            row, column = after.start
            clauses.add((row, len(lines[row - 1][:column].encode())))
            in_clause = True
        elif word == ":" and in_clause:
            put(token, "<")
        elif word == ";" or token.type == tokenize.NEWLINE:
            in_clause = False
    return "\n".join(lines), clauses


def _statement(text: Text, node: ast.stmt) -> Statement:
    target: ast.expr
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        target, operator = node.targets[0], "="
    elif isinstance(node, ast.AugAssign) and type(node.op) in _OPERATORS:
        target, operator = node.target, _OPERATORS[type(node.op)]
    elif isinstance(node, ast.AugAssign):
        raise text.error(node, _UNKNOWN_OPERATOR)
    else:
        raise text.error(node, f"This does not define one tensor. {_EXAMPLE}")
    if isinstance(target, ast.Name):
        return Statement(target, target.id, [], operator, node.value)
    if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
        return Statement(target, target.value.id, subscripts_of(target), operator, node.value)
    raise text.error(target, "The left side is one tensor with its indices, as in C[i, j].")


def _add_clause(text: Text, statement: Statement, node: ast.expr) -> None:
    if not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In)):
        statement.conditions.append(node)
        return
    match node:
        case ast.Compare(ast.Name() as index, [_, ast.Lt()], [begin, end]):
            pass
        case ast.Compare(ast.Name() as index, [_], [ast.Call(ast.Name("range"), [begin, end], [])]):
            pass
        case ast.Compare(ast.Name() as index, [_], [ast.Call(ast.Name("range"), [end], [])]):
            begin = ast.copy_location(ast.Constant(0), end)
        case _:
            raise text.error(node, "Write a range as r in 0:3 or r in range(3), without a step.")
    if index.id in statement.ranges:
        raise text.error(index, f"{index.id} has two ranges. Keep one.")
    statement.ranges[index.id] = StatedRange(index, begin, end)
