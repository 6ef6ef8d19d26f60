from cellhost import BaseCell


class Greeter(BaseCell):
    """Greets people."""

    cell_name = "greeter"

    def _cmd_greet(self, name: str) -> dict[str, str]:
        """Greet someone.

        Args:
            name: Whom to greet.
        """
        return {"greeting": f"Hello, {name}!"}
