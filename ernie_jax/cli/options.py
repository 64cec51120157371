"""The flags that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

Model = Annotated[str, Argument(help="A run, a model's folder or a Hugging Face name.")]
Out = Annotated[str, Option(help="The folder to make or resume.")]
Encoding = Annotated[str, Option(help="The files' encoding.")]
GinFiles = Annotated[
    list[str] | None,
    Option("--gin_file", metavar="FILE", help="A gin file: yours, or ours, as models/tiny.gin."),
]
Bindings = Annotated[
    list[str] | None,
    Option("--gin", metavar="NAME=VALUE", help="A gin binding; also written --gin.NAME=VALUE."),
]


def keywords(flags: dict[str, Any], **parsed: Any) -> dict[str, Any]:
    """Turns a command's `locals()` into its function's arguments, which have the same names.

    A flag that was not given is left out, so that the function's own default applies.
    """
    return {name: value for name, value in (flags | parsed).items() if value is not None}
