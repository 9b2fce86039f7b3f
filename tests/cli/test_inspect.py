from tests.nets import weights_bytes, write_model


def test_yolov2_as_darknet_prints_it(cli):
    lines = [" ".join(line.split()) for line in cli("inspect", "yolov2.cfg").stdout.splitlines()]
    assert "0 convolutional 3x3/1 bn leaky 416x416x32 992 0.299" in lines
    assert "28 route from 27, 24 13x13x1280" in lines
    assert "Total: 50,983,561 parameters, 29.46 GFLOP" in lines


def test_the_header_and_whether_the_weights_fit(cli, here):
    write_model(here)
    result = cli("inspect", "base.cfg")
    assert result.exit_code == 0
    assert "version 0.2.0, 20-byte header" in result.stdout
    assert "base.weights fits" in result.stdout
    (here / "three.weights").write_bytes(weights_bytes(16 * 193))
    result = cli("inspect", "base.cfg", "three.weights")
    assert result.exit_code == 1
    assert "Anchors: 1,1, 2,2" in result.stdout
    assert "classes=3" in result.stderr


def test_a_converted_file_with_names_that_would_steer_a_terminal(cli, here):
    (here / "base.names").write_text("[red]cat\n\x1b[2Jdog\n")
    cli("convert", write_model(here))
    assert "[red]cat, \\x1b[2Jdog" in cli("inspect", "--size", "128x64").stdout
