"""What the docs import from pytest_llmeval, or ever did in a release, still imports."""

import re

from support.project import REPOSITORY

RELEASED = """
    LLM AllOf AnswerRelevance AnyOf At Bleu CannotScore Case CaseChecks Choice Chrf CodeQuality
    CodeTests Contains ContainsAny ContainsJson ContainsNone ContextPrecision ContextRecall
    ContextRelevance Correctness Counts Covers Criteria DeepEval Each EditDistance EndsWith Equals
    EqualsAny Extract FactCheck Faithfulness HumanRating InstructionFollowing IsJson IsPython
    IsRefusal IsSql IsXml IsYaml JsonPath JsonSchema JsonSubset Judged Jury Label Length Logic
    Matches MaxCost MaxLatency Metric ModelError Mrr Ndcg NoDuplicates NoPersonalData NoSecrets Not
    Number Pairwise Panel Query QuotesInSource Ranked Reply Retention RetrievalPrecision
    RetrievalRecall RoleAdherence Rouge Rubric Safety Sample Score Similar SimulatedUser StartsWith
    SummaryQuality TaskCompletion TokenF1 ToolCall ToolCalls Trajectory ValidToolCalls Weighted
    WordCount metric on_scale pass_or_fail per_trial record_usage traceable
"""
IMPORT = re.compile(r"\bfrom pytest_llmeval[\w.]* import (?:\([^)]*\)|[\w, ]+)")


def test_every_released_or_public_name_imports():
    imported = {}
    exec("from pytest_llmeval import *", imported)
    assert set(RELEASED.split()) - set(imported) == set()


def test_every_import_in_the_docs_works():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    statements = {s for page in pages for s in IMPORT.findall(page.read_text(encoding="utf-8"))}
    assert statements
    for statement in statements:
        exec(statement, {})
