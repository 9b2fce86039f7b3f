// Runs a converted file of the default or the end-to-end layout, in a browser or in Node.

const NEWEST_FORMAT = 1;

/** A failure of onnxruntime's own, for which the model is not to blame. */
export class RuntimeError extends Error {}

/** Takes the onnxruntime module and the file's bytes. `detect` maps RGBA pixels to boxes, best first. */
export async function load(ort, bytes) {
  const metadata = readMetadata(bytes);
  const layout = metadata.get("darkparse_layout");
  check(metadata);
  const session = await ort.InferenceSession.create(bytes).catch((error) => {
    if (/no available backend/.test(error.message)) {
      throw new RuntimeError(`onnxruntime's WebAssembly file did not load. Reload the page. (${error.message})`);
    }
    throw new Error(`it cannot be loaded (${error.message ?? error}). Run \`darkparse convert\` again.`);
  });
  const run = async (...tensor) => (await session.run({ images: new ort.Tensor(...tensor) })).output0;
  const names = JSON.parse(metadata.get("darkparse_names"));
  return {
    async detect(image, conf = 0.25, iou = 0.45) {
      const found = await (layout === "decoded" ? decoded(run, metadata, image, conf, iou) : endToEnd(run, image));
      return found.map((one) => ({ ...one, name: names[one.class_id] }));
    },
    release: () => session.release(),
  };
}

function check(metadata) {
  if (!metadata.has("darkparse_format")) {
    throw new Error("it was not written by darkparse. Make one from a cfg and its weights with `darkparse convert`.");
  }
  if (Number(metadata.get("darkparse_format")) > NEWEST_FORMAT) {
    throw new Error("it was written by a newer darkparse. Use the example that comes with that version.");
  }
  if (metadata.get("task") !== "detect" || !["decoded", "end-to-end"].includes(metadata.get("darkparse_layout"))) {
    throw new Error("this example needs a detector, converted with the default layout or `--layout end-to-end`.");
  }
  if (!["1", "3"].includes(metadata.get("channels"))) {
    throw new Error(`it takes ${metadata.get("channels")} channels, and this example gives only grey or RGB.`);
  }
}

async function endToEnd(run, { data, width, height }) {
  const rgb = new Uint8Array(width * height * 3);
  for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
    rgb[to] = data[from];
    rgb[to + 1] = data[from + 1];
    rgb[to + 2] = data[from + 2];
  }
  const rows = await run("uint8", rgb, [height, width, 3]);
  return Array.from({ length: rows.dims[0] }, (_, i) => {
    const [x1, y1, x2, y2, confidence, class_id] = rows.data.subarray(6 * i);
    return { class_id, confidence, box: [x1, y1, x2, y2] };
  });
}

async function decoded(run, metadata, image, conf, iou) {
  const size = JSON.parse(metadata.get("darkparse_size"));
  const extent = [image.width, image.height];
  const channels = Number(metadata.get("channels"));
  const fitted = (side, a) => Math.min(side, Math.max(1, Math.floor((extent[a] * size[1 - a]) / extent[1 - a])));
  const scaled = metadata.get("darkparse_resize") === "letterbox" ? size.map(fitted) : size;

  const { data, dims } = await run("float32", planes(image, channels, size, scaled), [1, channels, size[1], size[0]]);

  const count = dims[2]; // the output is [1, 4 + classes, count]
  const found = [];
  for (let at = 4 * count; at < data.length; at++) {
    if (!(data[at] > conf)) continue;
    const field = (number) => data[number * count + (at % count)];
    const edge = (a, side) => (field(a) + (side * field(a + 2)) / 2 - (size[a] - scaled[a]) / 2) / scaled[a];
    const box = [edge(0, -1), edge(1, -1), edge(0, 1), edge(1, 1)]; // as fractions of the image
    found.push({ class_id: Math.floor(at / count) - 4, confidence: data[at], box });
  }
  const exponent = JSON.parse(metadata.get("darkparse_nms_exponent"));
  const kept = [];
  for (const one of found.sort((a, b) => b.confidence - a.confidence)) {
    const beats = (other) => other.class_id === one.class_id && overlap(one.box, other.box, exponent) > iou;
    if (!kept.some(beats)) kept.push(one);
  }
  return kept.map((one) => ({ ...one, box: one.box.map((v, i) => Math.min(Math.max(v, 0), 1) * extent[i % 2]) }));
}

/** Darknet's bilinear resize, between aligned corners. A canvas would smooth the image and change the boxes. */
function planes({ data, width, height }, channels, [netWidth, netHeight], [scaledWidth, scaledHeight]) {
  const result = new Float32Array(channels * netHeight * netWidth).fill(0.5);
  const origin = ((netHeight - scaledHeight) >> 1) * netWidth + ((netWidth - scaledWidth) >> 1);
  const colour = (at, channel) => data[at + channel];
  const grey = (at) => 0.299 * data[at] + 0.587 * data[at + 1] + 0.114 * data[at + 2];
  const value = channels === 1 ? grey : colour;
  for (let channel = 0; channel < channels; channel++) {
    const pixel = (x, y) => value(4 * (y * width + x), channel);
    const alongX = (x, y) => pixel(Math.floor(x), y) * (1 - (x % 1)) + pixel(Math.ceil(x), y) * (x % 1);
    for (let row = 0; row < scaledHeight; row++) {
      const y = (row * (height - 1)) / Math.max(scaledHeight - 1, 1);
      for (let column = 0; column < scaledWidth; column++) {
        const x = (column * (width - 1)) / Math.max(scaledWidth - 1, 1);
        const blend = alongX(x, Math.floor(y)) * (1 - (y % 1)) + alongX(x, Math.ceil(y)) * (y % 1);
        result[origin + (channel * netHeight + row) * netWidth + column] = blend / 255;
      }
    }
  }
  return result;
}

/** IoU. From YOLOv4 on, cfgs give an `exponent` that spares boxes whose centres lie apart. */
function overlap(a, b, exponent) {
  const area = (box) => (box[2] - box[0]) * (box[3] - box[1]);
  const inner = (i) => Math.max(0, Math.min(a[i + 2], b[i + 2]) - Math.max(a[i], b[i]));
  const outer = (i) => Math.max(a[i + 2], b[i + 2]) - Math.min(a[i], b[i]);
  const apart = (i) => (a[i] + a[i + 2] - b[i] - b[i + 2]) / 2;
  const shared = inner(0) * inner(1);
  const distance = (apart(0) ** 2 + apart(1) ** 2) / (outer(0) ** 2 + outer(1) ** 2);
  return shared / (area(a) + area(b) - shared) - (exponent === null ? 0 : distance ** exponent);
}

/** onnxruntime-web does not show a file's metadata. It is protobuf field 14, each entry a key and a value. */
function readMetadata(bytes) {
  const entries = [...fields(bytes)].filter(([number]) => number === 14);
  return new Map(entries.map(([, entry]) => [...fields(entry)].map(([, text]) => new TextDecoder().decode(text))));
}

function* fields(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      if (!(bytes[at++] & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const [key, length] = [varint(), varint()];
    if (key % 8 === 2) yield [key >> 3, bytes.subarray(at, (at += length))];
    else if (key % 8) return;
  }
}
