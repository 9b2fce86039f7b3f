// An image file on a canvas, with the pixels that darkparse reads from it.

/** For each of EXIF's eight orientations, the a, b, c and d of the transform that turns the image upright. */
const UPRIGHT = {
  1: [1, 0, 0, 1], 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1],
  5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0],
}; // prettier-ignore

/** Gives the pixels. */
export async function paint(file, context) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const [orientation, parts] = takeOrientation(bytes);
  const [a, b, c, d] = UPRIGHT[orientation] ?? UPRIGHT[1];
  const stored = await opaque(new Blob(parts, { type: file.type }));
  const sides = [stored.displayWidth ?? stored.width, stored.displayHeight ?? stored.height];
  const [width, height] = a ? sides : sides.toReversed();
  Object.assign(context.canvas, { width, height });
  context.setTransform(a, b, c, d, a + c < 0 ? width : 0, b + d < 0 ? height : 0);
  context.drawImage(stored, 0, 0);
  stored.close();
  const image = context.getImageData(0, 0, width, height);
  if (text(bytes, 1, 3) === "PNG" && bytes[24] === 16) checkRange(image.data);
  return image;
}

/** A sensor's 10 to 14 bits, stored in 16, decode to a nearly flat image. */
function checkRange(rgba) {
  let [lowest, highest] = [255, 0];
  for (let at = 0; at < rgba.length; at++) {
    if (at % 4 < 3) [lowest, highest] = [Math.min(lowest, rgba[at]), Math.max(highest, rgba[at])];
  }
  if (highest - lowest <= 64) {
    throw new Error("it uses only part of its 16 bits. Save it with 8, or run `darkparse detect --pixel-range`.");
  }
}

/** darkparse drops alpha and keeps the colours beneath it, which a canvas would turn black. */
async function opaque(blob) {
  const decoding = createImageBitmap(blob, { colorSpaceConversion: "none", premultiplyAlpha: "none" });
  const bitmap = await decoding.catch(() => {
    throw new Error("this browser cannot read it as an image. Choose a JPEG, PNG or WebP.");
  });
  const frame = new VideoFrame(bitmap, { timestamp: 0 }); // the one way to its pixels that is not through a canvas
  try {
    if (!["RGBA", "BGRA"].includes(frame.format)) return bitmap;
    const pixels = new Uint8Array(frame.allocationSize());
    await frame.copyTo(pixels);
    for (let alpha = 3; alpha < pixels.length; alpha += 4) pixels[alpha] = 255;
    const { format, codedWidth, codedHeight, rotation, flip } = frame;
    bitmap.close();
    return new VideoFrame(pixels, { format, codedWidth, codedHeight, rotation, flip, timestamp: 0 });
  } finally {
    frame.close();
  }
}

/** Browsers differ on the EXIF of WebP and PNG. Gives its orientation, and the file in parts that have none. */
function takeOrientation(bytes) {
  const view = new DataView(bytes.buffer);
  try {
    if (text(bytes, 1, 3) === "PNG") {
      let chunk = 8;
      while (text(bytes, chunk + 4, 4) !== "eXIf") chunk += 12 + view.getUint32(chunk);
      const rest = bytes.subarray(chunk + 12 + view.getUint32(chunk));
      return [resetOrientation(bytes, chunk + 8), [bytes.subarray(0, chunk), rest]];
    }
    if (text(bytes, 8, 4) === "WEBP") {
      let chunk = 12;
      while (text(bytes, chunk, 4) !== "EXIF") chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
      return [resetOrientation(bytes, chunk + 8), [bytes]];
    }
  } catch {
    // The file ended without one.
  }
  return [1, [bytes]];
}

/** Sets it to upright in the EXIF at `start`, and gives what it was. */
function resetOrientation(bytes, start) {
  const view = new DataView(bytes.buffer);
  const tiff = start + (text(bytes, start, 4) === "Exif" ? 6 : 0);
  const isLittle = text(bytes, tiff, 2) === "II";
  const table = tiff + view.getUint32(tiff + 4, isLittle);
  for (let entry = table + 2; entry < table + 12 * view.getUint16(table, isLittle); entry += 12) {
    if (view.getUint16(entry, isLittle) !== 0x112) continue;
    const orientation = view.getUint16(entry + 8, isLittle);
    view.setUint16(entry + 8, 1, isLittle);
    return orientation;
  }
  return 1;
}

function text(bytes, start, length) {
  return String.fromCharCode(...bytes.subarray(start, start + length));
}
