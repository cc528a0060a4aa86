class UserError(Exception):
    """A wrong setting, path or file. The message is one line: what is wrong, where, and what to do."""


class Unfit(ValueError):
    """Values that a task cannot use. Whoever knows where they came from adds that."""


class Refused(Exception):
    """Input from a link that is dropped. The message is a short reason, fit for a log or a status."""
