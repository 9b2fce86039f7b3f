"""How closely a body in lower precision follows its original."""

from collections.abc import Sequence

import numpy as np

from darkparse.detection.decoder import Candidates, Decoder
from darkparse.detection.geometry import Placement
from darkparse.detection.nms import iou
from darkparse.export.precision.probing import Array
from darkparse.graph.body import Body
from darkparse.runtime.devices import available_threads
from darkparse.runtime.session import Session

# A box counts as clear well above the threshold at which its twin is sought, so that a near miss is no disagreement.
_CLEAR, _SOUGHT, _NMS, _SAME_PLACE = 0.3, 0.2, 0.45, 0.5
_MOST_BOXES = 300  # the best of an image. An untrained net has hundreds of thousands


def agreement(original: Body, lowered: Body, images: Sequence[Array]) -> str:
    network = original.network
    sessions = [Session(body.graph, "cpu", available_threads()) for body in (original, lowered)]
    decoder, whole = Decoder(network), Placement(network.size, network.size, network.size)
    error = signal = 0.0
    matches: list[bool] = []
    for image in images:
        exact, rough = (session.run({original.graph.inputs[0].name: image[None]}) for session in sessions)
        error += sum(float(np.square(a - b).sum()) for a, b in zip(exact, rough, strict=True))
        signal += sum(float(np.square(a).sum()) for a in exact)
        if network.heads:
            sought = (decoder.candidates(heads, _SOUGHT) for heads in (exact, rough))
            found = [decoder.survivors(boxes, [whole], _NMS, clip=False) for boxes in sought]
            matches += _twinned(*found) + _twinned(*found[::-1])
        else:
            matches.append(bool(exact[0].argmax() == rough[0].argmax()))
    text = f"its outputs differ from fp32's by {np.sqrt(error / max(signal, 1e-30)):.2%} (rms)"
    answers = "the boxes that either finds are found by both" if network.heads else "the top classes are the same"
    return f"{text}, and {np.mean(matches):.1%} of {answers}" if matches else text


def _twinned(found: Candidates, others: Candidates) -> list[bool]:
    return [
        bool((iou(found.box[at, None], others.box[others.class_id == found.class_id[at]]) >= _SAME_PLACE).any())
        for at in np.flatnonzero(found.score >= _CLEAR)[:_MOST_BOXES]
    ]
