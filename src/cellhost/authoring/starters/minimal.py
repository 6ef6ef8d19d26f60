from cellhost import BaseCell


class Greeter(BaseCell):
    """Says hello. The model reads this, so say what the tool is for."""

    cell_name = "greeter"

    def _cmd_greet(self, name: str, excited: bool = True) -> dict[str, str]:
        """Greet someone.

        Args:
            name: Who to greet.
            excited: Whether to end with an exclamation mark.
        """
        return {"greeting": f"Hello, {name}{'!' if excited else '.'}"}
