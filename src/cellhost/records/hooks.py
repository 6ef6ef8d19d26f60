"""The marker of a hook's implementation, which the default plugins of every layer use."""

import pluggy

hookimpl = pluggy.HookimplMarker("cellhost")
