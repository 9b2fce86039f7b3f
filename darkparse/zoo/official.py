"""The official models: where their files are published, and the checksums that prove a copy right."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from darkparse.errors import ModelError, SourceError, logger
from darkparse.files.paths import cache_folder
from darkparse.files.reading import read_start, sha256_of, wrong_download
from darkparse.files.writing import atomic_path
from darkparse.progress import progress_bar
from darkparse.sources.download import download
from darkparse.zoo.bundled import CFG_FOLDER

NAMES_FILE = CFG_FOLDER / "coco.names"


@dataclass(frozen=True)
class Published:
    """A file, and the URLs of the folders that hold it, in the order in which they are tried."""

    name: str
    size: int
    sha256: str
    folders: tuple[str, ...]

    @property
    def path(self) -> Path:
        return cache_folder() / "models" / self.name

    def is_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        status = path.stat()
        return status.st_size == self.size and _sha256(path.absolute(), status.st_ctime_ns) == self.sha256

    def at_hand(self) -> Path | None:
        """A right copy in the cache or the current folder."""
        return next(filter(self.is_at, (self.path, Path(self.name))), None)

    def fetch(self) -> Path:
        """A right copy, downloaded if need be. Nothing is kept from a URL that fails."""
        if found := self.at_hand():
            return found
        if self.path.exists():
            logger.info("%s is not the official file, whose SHA-256 is %s.", self.path, self.sha256)
        urls = [folder + self.name for folder in self.folders]
        remedy = f"Download {' or '.join(urls)} by other means, and save it as {self.path}."
        if os.environ.get("DARKPARSE_OFFLINE", "0") not in ("", "0"):
            raise ModelError(f"{self.name} is not downloaded, because DARKPARSE_OFFLINE is set. {remedy}")
        for url in urls:
            logger.info("Downloading %s (%.1f MB).", url, self.size / 1e6)
            try:
                with atomic_path(self.path) as temporary, progress_bar(self.size, "bytes", self.name) as advance:
                    with temporary.open("wb") as file:
                        for chunk in download(url, max(self.size, 1_000_000)):  # room to recognise a web page
                            advance(file.write(chunk))
                    self._verify(temporary)
            except SourceError as cause:
                logger.info("%s %s.", url, cause)
            else:
                return self.path
        raise ModelError(f"No URL gave {self.name}. {remedy}")

    def _verify(self, path: Path) -> None:
        if kind := wrong_download(read_start(path, 512)):
            raise SourceError(f"answered with {kind.split('. ')[0]}")
        if (size := path.stat().st_size) != self.size:
            raise SourceError(f"gave {size:,} bytes instead of {self.size:,}")
        if not self.is_at(path):
            raise SourceError("gave a file with the wrong SHA-256")


@dataclass(frozen=True)
class Official:
    """Without a published `cfg`, the bundled one of the same name applies."""

    weights: Published
    cfg: Published | None = None

    def cfg_path(self) -> Path:
        return self.cfg.fetch() if self.cfg else (CFG_FOLDER / self.weights.name).with_suffix(".cfg")


def is_official(weights: Path) -> bool:
    """Only a file of an official size is hashed."""
    return any(model.weights.is_at(weights) for model in MODELS.values())


@lru_cache(maxsize=32)
def _sha256(path: Path, _changed: int) -> str:
    return sha256_of(path)


_PJREDDIE = ("https://data.pjreddie.com/files/", "https://pjreddie.com/media/files/")
_DARKNET_ROS = ("https://github.com/leggedrobotics/darknet_ros/releases/download/1.1.4/",)
_YOLO_UNITY = ("https://raw.githubusercontent.com/mbaske/yolo-unity/master/YoloPretrained/YOLOv3-tiny/",)
_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download/"
_V3_CFGS = ("https://raw.githubusercontent.com/pjreddie/darknet/f6afaabcdf85f77e7aff2ec55c020c0e297c77f9/cfg/",)
_V4_CFGS = ("https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg/",)
_YOLO_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70/"
    "ModelZoo/yolo-fastest-1.1_coco/",
)

MODELS = {
    "yolov2": Official(
        Published(
            "yolov2.weights",
            203_934_260,
            "d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
            _PJREDDIE + _DARKNET_ROS,
        ),
    ),
    "yolov2-tiny": Official(
        Published(
            "yolov2-tiny.weights",
            44_948_600,
            "16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
            _DARKNET_ROS + _PJREDDIE,
        ),
    ),
    "yolov3": Official(
        Published(
            "yolov3.weights",
            248_007_048,
            "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
            _PJREDDIE + _DARKNET_ROS,
        ),
        Published("yolov3.cfg", 8_342, "22489ea38575dfa36c67a90048e8759576416a79d32dc11e15d2217777b9a953", _V3_CFGS),
    ),
    "yolov3-tiny": Official(
        Published(
            "yolov3-tiny.weights",
            35_434_956,
            "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
            _PJREDDIE + _YOLO_UNITY,
        ),
        Published(
            "yolov3-tiny.cfg", 1_915, "84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7", _V3_CFGS
        ),
    ),
    "yolov4": Official(
        Published(
            "yolov4.weights",
            257_717_640,
            "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
            (_ALEXEYAB + "darknet_yolo_v3_optimal/",),
        ),
        Published("yolov4.cfg", 12_231, "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34", _V4_CFGS),
    ),
    "yolov4-tiny": Official(
        Published(
            "yolov4-tiny.weights",
            24_251_276,
            "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
            (_ALEXEYAB + "darknet_yolo_v4_pre/",),
        ),
        Published(
            "yolov4-tiny.cfg", 3_231, "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e", _V4_CFGS
        ),
    ),
    "yolov7-tiny": Official(
        Published(
            "yolov7-tiny.weights",
            24_967_560,
            "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
            (_ALEXEYAB + "yolov4/",),
        ),
        Published(
            "yolov7-tiny.cfg", 7_562, "9fbd49151721a52d23112717c0d66552363c899befb8920a7c6857f4d9d8ba46", _V4_CFGS
        ),
    ),
    "yolo-fastest": Official(
        Published(
            "yolo-fastest-1.1.weights",
            1_384_268,
            "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
            _YOLO_FASTEST,
        ),
        Published(
            "yolo-fastest-1.1.cfg",
            9_685,
            "f6df5775c1e862998cf69046eba9265be3ae84dfe8b2caab7529823f0795bf70",
            _YOLO_FASTEST,
        ),
    ),
    "yolo-fastest-xl": Official(
        Published(
            "yolo-fastest-1.1-xl.weights",
            3_693_964,
            "fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
            _YOLO_FASTEST,
        ),
        Published(
            "yolo-fastest-1.1-xl.cfg",
            9_696,
            "c458427acc4fbeabceff4528ef7b65b066c0308ce599460f8ba299eba63abad3",
            _YOLO_FASTEST,
        ),
    ),
}

# Pretrained first layers, to start training from. They are no whole models.
BACKBONES = {
    file.name: file
    for file in (
        Published(
            "darknet53.conv.74",
            162_482_580,
            "2495c2690283e4e0bc2050cbd4660b77a8074e14e9c11150c6412fd63db496a7",
            _PJREDDIE,
        ),
        Published(
            "yolov4.conv.137",
            170_038_676,
            "11c5286cfbffabc9a3059927401ab3480e9483ceafd3265779a0dc26c769bed0",
            (_ALEXEYAB + "darknet_yolo_v3_optimal/",),
        ),
        Published(
            "yolov4-tiny.conv.29",
            19_789_716,
            "3c794b8420b12ed2a609daa71d075880e7bd152671323f5eb3e8d9e57e31785b",
            (_ALEXEYAB + "darknet_yolo_v4_pre/",),
        ),
    )
}
