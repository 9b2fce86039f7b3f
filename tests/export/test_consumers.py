import pytest
import yaml

import darkparse
from tests.nets import write_model


@pytest.mark.parametrize("names", [["qr", "traffic light"], ["0", "no"], ['a: "b", #c', "\u732b \x1b[2J"]])
def test_frigate_tracks_every_class_under_the_name_in_its_label_file(here, names):
    """Frigate's default for objects.track is ["person"]."""
    shown = []
    darkparse.convert(write_model(here), names=names, consumer="frigate", show=shown.append)
    labels = (here / "base.labels.txt").read_text(encoding="utf-8").splitlines()
    assert yaml.safe_load(shown[0])["objects"]["track"] == [line.split(" ", 1)[1] for line in labels] == names
    assert "\x1b" not in shown[0]
