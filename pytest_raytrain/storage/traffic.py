"""Reads how many requests and bytes an embedded store has served."""

import re
from collections import Counter
from http.client import HTTPConnection, HTTPException

from pytest_raytrain.measure.counting.work import StoreTraffic

# This is MinIO's page of live totals. Our moto server answers there in the same form.
_PAGE = "/minio/metrics/v3/api/requests"
_TOTAL = re.compile(r"^minio_api_requests_(total|traffic_\w+_bytes)\{(.*)\} (\S+)$", re.MULTILINE)
_DIRECTIONS = {"traffic_sent_bytes": "the downloads", "traffic_received_bytes": "the uploads"}
_ANSWER_S = 10


def traffic_of(endpoint: str) -> StoreTraffic | None:
    """Returns None if the server does not tell, as an old MinIO does not."""
    # This takes no proxy from the environment, as urllib would.
    connection = HTTPConnection(endpoint.partition("://")[2], timeout=_ANSWER_S)
    try:
        connection.request("GET", _PAGE)
        response = connection.getresponse()
        text = response.read().decode()
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()
    requests, sizes = Counter[str](), Counter[str]()
    for total, labels, value in _TOTAL.findall(text):
        if total in _DIRECTIONS:
            sizes[_DIRECTIONS[total]] += round(float(value))
        elif kind := re.search(r'\bname="(\w+)"', labels):
            requests[kind[1]] += round(float(value))
    return StoreTraffic(requests, sizes) if response.status == 200 else None
