"""For a model made with `--layout end-to-end --compile`: python compiled.py MODEL.onnx LIBRARY IMAGE"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

model, library, image = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(str(Path(library).absolute()))  # the one line that a compiled model adds
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
names = json.loads(session.get_modelmeta().custom_metadata_map["darkparse_names"])

(rows,) = session.run(None, {"images": np.asarray(ImageOps.exif_transpose(Image.open(image)).convert("RGB"))})
for *box, score, number in rows.tolist():
    print(json.dumps({"class_id": int(number), "name": names[int(number)], "confidence": score, "box": box}))
