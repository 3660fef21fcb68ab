from pytest_llmeval.cli import main

main()
