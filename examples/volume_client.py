"""Upscale a volume on TF-Serving with nothing but Python's standard library.

    python volume_client.py http://127.0.0.1:8501 input.raw header.json output.raw

The raw files hold little-endian float32 in C order. `header.json` holds the other inputs of the
`volume_bytes` signature, as in:

    {"shape": [192, 256, 30], "size": [192, 256, 150], "voxel_size": [1, 1, 5],
     "acquired_matrix": [192, 256, 30], "slice_axis": 2, "slice_thickness": 4}
"""

import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path

server, input_file, header_file, output_file = sys.argv[1:]

inputs = json.loads(Path(header_file).read_bytes())
inputs["volume_bytes"] = {"b64": base64.b64encode(Path(input_file).read_bytes()).decode()}
body = json.dumps({"signature_name": "volume_bytes", "inputs": inputs}).encode()
try:
    with urllib.request.urlopen(f"{server}/v1/models/mrisr:predict", body) as response:
        content = base64.b64decode(json.load(response)["outputs"]["b64"])
except urllib.error.HTTPError as error:
    sys.exit(f"HTTP {error.code}: {error.read().decode()}")

Path(output_file).write_bytes(content)
print(f"{inputs['shape']} -> {inputs['size']}")
