"""The errors that end a command with a message instead of a traceback."""


class UserError(Exception):
    """Something that the user can mend: a path, a file's content, a setting."""


class DivergedError(Exception):
    """Training produced a number that is not finite."""
