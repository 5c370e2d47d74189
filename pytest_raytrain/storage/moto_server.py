"""Serves moto's S3 on loopback. Usage: moto_server.py PORT"""

import logging
import sys

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # A line for each request costs CPU.
    # S3 alone: moto's dispatcher would import its other services, and want their dependencies.
    make_server(
        "127.0.0.1", int(sys.argv[1]), create_backend_app("s3"), threaded=True
    ).serve_forever()
