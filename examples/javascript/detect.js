// npm install && node detect.js MODEL.onnx IMAGE

import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web"; // onnxruntime-node has the same interface, and native code
import sharp from "sharp";
import { load } from "./detector.js";

const [model, path] = process.argv.slice(2);
const { detect } = await load(ort, await readFile(model));
const pixels = sharp(path).rotate().toColourspace("srgb").ensureAlpha().raw();
const { data, info } = await pixels.toBuffer({ resolveWithObject: true });

for (const found of await detect({ data, width: info.width, height: info.height })) {
  console.log(JSON.stringify(found));
}
