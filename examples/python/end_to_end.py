"""For a file made with `--layout end-to-end`, which needs no glue: python end_to_end.py MODEL.onnx IMAGE"""

import json
import sys

import cv2
import onnxruntime

model, image = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
names = json.loads(session.get_modelmeta().custom_metadata_map["darkparse_names"])

(rows,) = session.run(None, {"images": cv2.cvtColor(cv2.imread(image), cv2.COLOR_BGR2RGB)})
for *box, score, number in rows.tolist():
    print(json.dumps({"class_id": int(number), "name": names[int(number)], "confidence": score, "box": box}))
