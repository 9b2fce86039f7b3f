import os
from pathlib import Path


def torch_command(*words):
    return [os.environ["DARKPARSE_TORCH"], Path(__file__).with_name("torch_darknet.py"), *map(str, words)]
