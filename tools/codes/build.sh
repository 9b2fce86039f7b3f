#!/bin/sh
# Makes weights/codes.* from nothing. Run it from the repository's root: sh tools/codes/build.sh
set -eu
work=runs/codes

python -m tools.codes.render $work/scenes
# Stops here unless the cfg holds the anchors of these scenes.
darkparse anchors $work/scenes --cfg tools/codes/codes.cfg | grep -Fxf - tools/codes/codes.cfg | grep '^anchors'
darkparse train tools/codes/codes.cfg $work/scenes --threads 1 -o $work/model
cp $work/model/codes.cfg $work/model/codes.weights $work/model/codes.names weights/
python -m tools.codes.example weights/codes.jpg
