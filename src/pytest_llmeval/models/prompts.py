"""prompts/NAME.md: a Jinja template, with front matter for the request's parameters."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import digest, read_text
from pytest_llmeval.outputs.attachments import Attachment, with_stand_ins
from pytest_llmeval.runtime.context import everyone

if TYPE_CHECKING:
    import jinja2

_MARK = re.compile(
    r"(llmeval-attachment-[0-9a-f]{32})"
)  # its place while the template is filled in
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.S | re.M)


@dataclass(frozen=True)
class Prompt:
    path: Path
    fingerprint: str
    params: dict[str, Any]
    # Each message's role, template and first line. They are split before rendering, so that no
    # variable's text can start a message of its own.
    parts: list[tuple[str, "jinja2.Template", int]]

    def messages(self, variables: dict[str, Any]) -> list[dict[str, Any]]:
        import jinja2

        files: dict[str, Attachment] = {}

        def mark(file: Attachment) -> str:
            files[name := f"llmeval-attachment-{file.digest}"] = file
            return name

        messages, marked = [], with_stand_ins(variables, mark)
        for role, template, first_line in self.parts:
            try:
                text = template.render(marked).strip()
            except jinja2.TemplateError as error:
                frames = traceback.extract_tb(error.__traceback__)
                line = next((f.lineno for f in frames if f.filename == "<template>"), None) or 1
                given = ", ".join(variables) or "none"
                remedy = "Pass it to llm.prompt() or, for a YAML eval, add it as a column."
                problem = f"{error}. {remedy} The prompt was given: {given}."
                if isinstance(error, jinja2.TemplateNotFound):
                    problem = f"includes {error}, which is not among the prompts. Add it."
                raise InputError(problem, self.path, first_line + line - 1) from None
            pieces = [files.get(piece, piece) for piece in _MARK.split(text) if piece.strip()]
            attached = any(isinstance(piece, Attachment) for piece in pieces)
            if attached and role == "system":
                problem = "a system message takes no image or PDF. Move it to the prompt's text."
                raise InputError(problem, self.path, first_line)
            messages.append({"role": role, "content": pieces if attached else text})
        return messages


class Prompts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, Prompt] = {}

    def names(self) -> list[str]:
        paths = self.folder.rglob("*.md")
        return sorted(path.relative_to(self.folder).with_suffix("").as_posix() for path in paths)

    def get(self, name: str) -> Prompt:
        if name not in self._loaded:
            path = self.folder / f"{name.removesuffix('.md')}.md"
            if not path.is_file():
                raise InputError(f"no such prompt. {suggestion(name, self.names())}", path)
            with everyone:
                self._loaded[name] = self._load(path)
        return self._loaded[name]

    def _load(self, path: Path) -> Prompt:
        text = read_text(path).replace("\r\n", "\n")
        params: Any = {}
        parts, body, line = [], text, 1
        if front := _FRONT_MATTER.match(text):
            header = Yaml(front[1], path, first_line=2)
            params = header.data or {}
            if not isinstance(params, dict):
                raise header.error("front matter holds parameters, such as `temperature: 0`.")
            if (system := params.pop("system", None)) is not None:
                parts.append(("system", str(system), header.line("system") + ("\n" in str(system))))
            body, line = text[front.end() :], front[0].count("\n") + 1
        elif re.match(r"---[ \t]*\n", text):
            raise InputError("the front matter never ends. Close it with a line of ---.", path, 1)
        if not body.strip():
            raise InputError("the prompt has no text. Write the user's message here.", path, line)
        parts.append(("user", body, line))
        compiled = [(role, self._compile(source, path, at), at) for role, source, at in parts]
        return Prompt(path, digest(text), params, compiled)

    def _compile(self, source: str, path: Path, first_line: int) -> "jinja2.Template":
        import jinja2

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.folder, encoding="utf-8-sig"),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        try:
            return environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{(error.message or '').rstrip('.')}. Fix the Jinja tag, or put literal braces "
                "between {% raw %} and {% endraw %}.",
                path,
                first_line + error.lineno - 1,
            ) from None
