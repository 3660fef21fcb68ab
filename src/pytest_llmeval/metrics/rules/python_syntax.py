"""Why a text is not Python. It imports nothing of ours, since it also runs as a script."""

import ast
import re
import sys
import warnings
from collections.abc import Callable


def problem(text: str, parse: Callable[[str], ast.Module] = ast.parse) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = parse(text)
            compile(text, "<output>", "exec", dont_inherit=True)  # a stray `return`, say
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except (RecursionError, MemoryError):
        return "it is nested too deeply"
    except ValueError as error:  # a null character or half of a surrogate pair
        return str(error)
    # "Sorry, no", "this is fine", "Answer: yes" and "N/A" all compile.
    is_prose = re.fullmatch(r"[\w\s,.:/-]*", text)

    def is_idle(node: ast.stmt) -> bool:
        if is_prose:
            return isinstance(node, ast.Expr | ast.AnnAssign)
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Name | ast.Constant)

    return "it holds no statement" if all(map(is_idle, tree.body)) else None


if __name__ == "__main__":
    found = problem(sys.stdin.buffer.read().decode(errors="surrogatepass"))
    sys.stdout.buffer.write((found or "").encode(errors="replace"))
