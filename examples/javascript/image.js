// An image file on a canvas, with the pixels that darkparse reads from it.

/** For each of EXIF's eight orientations, the a, b, c and d of the transform that turns the image upright. */
const UPRIGHT = {
  1: [1, 0, 0, 1], 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1],
  5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0],
}; // prettier-ignore

export async function paint(file, context) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const [a, b, c, d] = UPRIGHT[takeWebpOrientation(bytes)] ?? UPRIGHT[1];
  const stored = await opaque(new Blob([bytes], { type: file.type }));
  const sides = [stored.displayWidth ?? stored.width, stored.displayHeight ?? stored.height];
  const [width, height] = a ? sides : sides.toReversed();
  Object.assign(context.canvas, { width, height });
  context.setTransform(a, b, c, d, a + c < 0 ? width : 0, b + d < 0 ? height : 0);
  context.drawImage(stored, 0, 0);
  stored.close();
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

/** Some browsers ignore a WebP's rotation. It is reset in `bytes`, so that the others do not apply it twice. */
function takeWebpOrientation(bytes) {
  const text = (at) => String.fromCharCode(...bytes.subarray(at, at + 4));
  const view = new DataView(bytes.buffer);
  if (text(0) !== "RIFF" || text(8) !== "WEBP") return 1;
  try {
    let chunk = 12;
    while (text(chunk) !== "EXIF") chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
    const tiff = chunk + (text(chunk + 8) === "Exif" ? 14 : 8);
    const isLittle = text(tiff).startsWith("II");
    const table = tiff + view.getUint32(tiff + 4, isLittle);
    for (let entry = table + 2; entry < table + 12 * view.getUint16(table, isLittle); entry += 12) {
      if (view.getUint16(entry, isLittle) !== 0x112) continue;
      const orientation = view.getUint16(entry + 8, isLittle);
      view.setUint16(entry + 8, 1, isLittle);
      return orientation;
    }
  } catch {
    // The file ended without one.
  }
  return 1;
}
