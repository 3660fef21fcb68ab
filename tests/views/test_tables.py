from pytest_llmeval.views.terminal import table


def test_columns_line_up_whatever_the_script():
    rows = [["metric", "unused", "now", ""], ["答案", "", "5%", "ok"], ["e\u0301", "", "100%", ""]]
    assert table(rows) == ["  metric   now", "  答案      5%  ok", "  e\u0301       100%"]
