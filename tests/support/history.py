"""What the tests of the history and of the dashboard share."""

# The real command, held still once it has written its first batch of cases, until `go-on` exists.
HELD_IMPORT = """
    import pathlib, time
    from pytest_llmeval.cli import main
    from pytest_llmeval.history.database import Database

    def held(self, connection, table, rows, insert=Database.insert):
        insert(self, connection, table, rows)
        while table.name == "evidence" and not pathlib.Path("go-on").exists():
            pathlib.Path("writing").touch()
            time.sleep(0.02)

    Database.insert = held
    main()
"""
