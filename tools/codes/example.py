"""Draw the bundled example image: `python -m tools.codes.example weights/codes.jpg`."""

import click
import cv2
import numpy as np
from PIL import Image, ImageDraw

from tools.codes.symbols import symbol
from tools.codes.textures import font

SEED = 3  # no training or validation scene has it
WIDTH, HEIGHT = 1920, 1280  # drawn at twice the final size

INK = (28, 28, 32)
BOLD, PLAIN = "DejaVuSans-Bold", "DejaVuSans"


def noise(random, cells, size):
    return cv2.resize(random.standard_normal(cells, np.float32), size, interpolation=cv2.INTER_CUBIC)[..., None]


def desk(random):
    size = WIDTH, HEIGHT
    grain = 0.05 * noise(random, (14, 3), size) + 0.035 * noise(random, (90, 5), size)
    grain += 0.025 * noise(random, (420, 14), size)
    grain[np.arange(HEIGHT) % 430 > 424] -= 0.4
    return np.float32((104, 72, 50)) * (1 + grain)


def stamp(sheet, code, left, top, width, height):
    mask = Image.fromarray(255 - code).resize((width, height), Image.Resampling.BOX)
    sheet.paste(INK, (left, top), mask)


def parcel(random):
    size = 1080, 1000
    board = np.float32((200, 160, 112)) * (
        1 + 0.02 * noise(random, (300, 300), size) + 0.02 * noise(random, (6, 6), size)
    )
    board[60:210] = board[60:210] * 0.88 + (6, 0, -8)
    board[133:137] *= 0.75
    sheet = Image.fromarray(board.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(sheet)
    draw.rounded_rectangle((130, 270, 950, 920), 22, (250, 249, 244))
    draw.text((175, 300), "PRIORITY", INK, font(BOLD, 78))
    draw.text((740, 325), "2.4 kg", INK, font(PLAIN, 48))
    draw.line((130, 410, 950, 410), INK, 5)
    draw.multiline_text((175, 432), "Depot 19, Bay 13\nKeep dry. This side up.", INK, font(PLAIN, 42), spacing=12)
    stamp(sheet, symbol("YOLO9000", "Code128", 6)[:1], 220, 610, 640, 220)
    draw.text((540, 868), "YOLO 9000", INK, font("DejaVuSansMono", 42), "mm")
    return sheet


def ticket():
    sheet = Image.new("RGB", (540, 900), (248, 247, 243))
    draw = ImageDraw.Draw(sheet)
    draw.rectangle((0, 0, 540, 200), (22, 104, 128))
    draw.text((270, 78), "DAY PASS", "white", font(BOLD, 72), "mm")
    draw.text((270, 150), "Zones 1 and 2", "white", font(PLAIN, 38), "mm")
    stamp(sheet, symbol("You only look once", "QRCode", 16, ec_level="M"), 70, 300, 400, 400)
    for x in range(12, 540, 30):
        draw.line((x, 775, x + 15, 775), (170, 170, 170), 3)
    draw.text((270, 836), "Scan at the gate", (90, 90, 96), font(PLAIN, 38), "mm")
    return sheet


def lay(scene, sheet, corners, lift):
    """Put a sheet on the scene, with the shadow of something `lift` pixels thick."""
    outline = np.float32([[0, 0], [sheet.width, 0], sheet.size, [0, sheet.height]])
    matrix = cv2.getPerspectiveTransform(outline, np.float32(corners))
    layer = cv2.warpPerspective(np.float32(sheet.convert("RGBA")), matrix, (WIDTH, HEIGHT))
    cover = layer[..., 3] / 255
    shadow = cv2.GaussianBlur(np.roll(cover, (lift, lift // 2), (0, 1)), (0, 0), lift * 0.8)
    return scene * ((1 - 0.6 * shadow) * (1 - cover))[..., None] + layer[..., :3]


@click.command()
@click.argument("path")
def main(path):
    random = np.random.default_rng(SEED)
    scene = lay(desk(random), parcel(random), [(80, 190), (1090, 90), (1200, 1080), (130, 1190)], 30)
    scene = lay(scene, ticket(), [(1340, 210), (1850, 280), (1770, 1150), (1240, 1080)], 8)
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    scene = scene * (1.03 - 0.2 * ((x / WIDTH - 0.4) ** 2 + (y / HEIGHT - 0.3) ** 2))[..., None]
    scene = cv2.resize(cv2.GaussianBlur(scene, (0, 0), 0.9), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    scene += random.normal(0, 1.5, scene.shape)
    Image.fromarray(scene.clip(0, 255).astype(np.uint8)).save(path, quality=88)


if __name__ == "__main__":
    main()
