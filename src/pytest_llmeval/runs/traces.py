"""A trial's spans as they are stored: whole or, where that saves much, with repeats shared."""

from contextlib import suppress

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.masking import Masker
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.runs.records import FEW_SPANS, CompactTrace, Span
from pytest_llmeval.runs.shared_values import Sharing

WORTH_SHARING = 64 << 10  # bytes of repeats


def stored_trace(spans: list[Span], store: Store, masker: Masker) -> msgspec.Raw:
    """Not yet masked, but in a form in which `masker` finds all that it would in the spans."""
    whole = store.kept_in_json(to_json(spans)) if len(spans) <= FEW_SPANS else None
    if whole is None or len(whole) > WORTH_SHARING:
        sharing = Sharing(continue_texts=not masker.masks_across_spaces())
        refer, replace = sharing.referring, msgspec.structs.replace
        with suppress(RecursionError):  # a request may be nested to any depth
            steps = [replace(s, input=refer(s.input), output=refer(s.output)) for s in spans]
            if sharing.saved >= WORTH_SHARING:
                return msgspec.Raw(store.kept_in_json(to_json(CompactTrace(steps, sharing.values))))
    return msgspec.Raw(whole or store.kept_in_json(to_json(spans)))
