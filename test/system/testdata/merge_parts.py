"""Merges each list of cloud-configs as cloud-init does the parts of a multipart user-data."""
import json
import sys

from cloudinit import handlers, helpers, util
from cloudinit.handlers.cloud_config import CloudConfigPartHandler


def merge(parts):
    handler = CloudConfigPartHandler(helpers.Paths({}))
    handler.cloud_fn = "/tmp/cloud-config.txt"
    handler.handle_part(None, handlers.CONTENT_START, None, None, None, {})
    for part in parts:
        handler.handle_part(None, "text/cloud-config", "part", part, None, {})
    handler.handle_part(None, handlers.CONTENT_END, None, None, None, {})
    return util.load_file(handler.cloud_fn)


json.dump([merge(parts) for parts in json.load(sys.stdin)], sys.stdout)
