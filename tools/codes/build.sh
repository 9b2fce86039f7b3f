#!/bin/sh
# Makes weights/codes.* from nothing. Run it from the repository's root: sh tools/codes/build.sh
set -eu
cfg=tools/codes/codes.cfg
work=runs/codes

python -m tools.codes.render plain $work/plain
python -m tools.codes.render hard $work/hard
# Stops here unless the cfg holds the anchors of the plain scenes.
darkparse anchors $work/plain --cfg $cfg | grep '^anchors' | grep -Fxf - $cfg

# The first stage learns to find codes, so its rate is higher and false alarms cost less.
sed -e 's/^learning_rate=.*/learning_rate=0.008/; s/^max_batches=.*/max_batches=16000/; s/^thresh=.*/thresh=0.6/' \
    -e 's/^object_scale=.*/object_scale=10/; s/^noobject_scale=.*/noobject_scale=4/' $cfg > $work/first.cfg
darkparse train $work/first.cfg $work/plain --iterations 7450 --threads 1 -o $work/first
darkparse train $cfg $work/hard --weights $work/first/first_last.weights --threads 1 -o $work/second

cp $work/second/codes.cfg $work/second/codes.weights $work/second/codes.names weights/
python -m tools.codes.example weights/codes.jpg
