"""One frozen dataclass a section. Reading and writing weights, `inspect` and size errors all derive from these."""

from darkparse.darknet.layers import heads, learned, merging, spatial
from darkparse.darknet.layers.base import Layer

LAYERS: tuple[type[Layer], ...] = (
    learned.Convolutional, learned.Deconvolutional, learned.Connected, learned.Local, learned.BatchNorm,
    learned.Implicit,
    spatial.MaxPool, spatial.LocalAvgPool, spatial.AvgPool, spatial.Reorg, spatial.Reorg3d, spatial.Upsample,
    spatial.Crop, spatial.Softmax, spatial.Activation, spatial.Logistic, spatial.Dropout, spatial.Cost, spatial.Empty,
    merging.Route, merging.Shortcut, merging.Sam, merging.ScaleChannels,
    heads.Region, heads.Yolo, heads.GaussianYolo, heads.Detection,
)  # fmt: skip

REFUSED_SECTIONS = {
    **dict.fromkeys(
        ("rnn", "gru", "lstm", "crnn", "conv_lstm", "history"), "a recurrent layer, which keeps state between inputs"
    ),
    **dict.fromkeys(("normalization", "lrn"), "local response normalisation"),
    "contrastive": "a training loss for tracking embeddings",
    "select": "darkflow's own section, which no Darknet reads",
    "l2norm": "a normalisation for embeddings",
    "iseg": "a head for instance segmentation",
}

IGNORED_EVERYWHERE = (
    "stopbackward", "onlyforward", "learning_rate", "smooth", "truth", "dontsave", "dont_update", "burnin_update",
    "train_only_bn", "clip",
)  # fmt: skip

REFUSED_EVERYWHERE = {
    "dontload": "running a layer on random weights",
    "dontloadscales": "running batch norm without its statistics",
}
