"""Drawing plain numbers with matplotlib. Import it only when a plot is asked for."""

from bitwright.extras import require_extra

require_extra("plot", "plotting")
