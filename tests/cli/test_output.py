"""What the commands print."""

from pytest_llmeval.cli.output import print_lines


def test_no_line_acts_on_a_terminal_or_a_runner(capsys):
    print_lines([("::error::a\x1b]0;title\x07\nb", "")])
    assert capsys.readouterr().out == ": :error::a ]0;title  b\n"
