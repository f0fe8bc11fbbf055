"""The hub's persistence.

The services use `unit_of_work.UnitOfWork`, whose `repositories` contain the SQL. `sqlite` and
`postgres` implement its transactions, and each has its own schema and `session.Dialect`.
"""
