"""How every verifier states a rule."""

from xdsl.utils.exceptions import VerifyException


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)
