"""Alembic's entry point. It runs inside the transaction that database.py has opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="llmeval_revision",
    transactional_ddl=True,
)
context.run_migrations()
