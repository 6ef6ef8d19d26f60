"""The host's own files, for cells that run in the host: which they are, and how to keep one."""

from cellhost.settings.places import protected_paths as protected_paths
from cellhost.settings.places import state_path as state_path
from cellhost.system.private_files import make_private_folder as make_private_folder
from cellhost.system.private_files import open_private as open_private
from cellhost.system.private_files import private_lock as private_lock
from cellhost.system.private_files import write_private as write_private
