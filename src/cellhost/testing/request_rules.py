"""What providers refuse in a chat-completions request."""

from cellhost.testing.scripted.chat_rules import request_problems

__all__ = ["request_problems"]
