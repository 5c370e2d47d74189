"""Each worker of a local cluster imports this as it starts.

Ray Train asks the dashboard about its controller every few seconds, and warns that there is none.
That does no harm, but beside a failure it would look like the cause.
"""

import logging

_ASKER = "ray.train.v2._internal.execution.controller.placement_group_cleaner"
_WARNING = "Failed to query Ray Train Controller actor state."

logging.getLogger(_ASKER).addFilter(lambda record: not str(record.msg).startswith(_WARNING))
