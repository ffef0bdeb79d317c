"""The error that the command line prints without a traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the line and the mend."""
