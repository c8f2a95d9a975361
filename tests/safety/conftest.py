from support.callers import caller, session  # noqa: F401
