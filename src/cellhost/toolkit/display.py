"""Text from a cell or a model, made fit to show."""

from cellhost.errors import did_you_mean as did_you_mean
from cellhost.errors import shorten as shorten
from cellhost.system.display import printable as printable
