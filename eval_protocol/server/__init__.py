"""The viewer's server. pytest imports this package to print a link, so FastAPI is not imported here."""

__all__: list[str] = []
