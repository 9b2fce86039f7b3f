#!/bin/sh
# Makes weights/codes.* from nothing. Run it from the repository's root: sh tools/codes/build.sh
set -eu
cfg=tools/codes/codes.cfg
work=runs/codes

# Prints the cfg with some key=value lines replaced.
cfg_with() {
    edits=
    for line; do edits="$edits s/^${line%%=*}=.*/$line/;"; done
    sed "$edits" $cfg
}

python -m tools.codes.render plain $work/plain
python -m tools.codes.render hard $work/hard
# Stops here unless the cfg holds the anchors of the plain scenes.
darkparse anchors $work/plain --cfg $cfg | grep '^anchors' | grep -Fxf - $cfg

# Learn to find codes.
cfg_with learning_rate=0.008 max_batches=16000 object_scale=10 noobject_scale=4 coord_scale=1 thresh=0.6 > $work/find.cfg
darkparse train $work/find.cfg $work/plain --iterations 7450 --threads 1 -o $work/find
# Learn to reject what only looks like one.
cfg_with learning_rate=0.004 max_batches=10000 coord_scale=1 > $work/reject.cfg
darkparse train $work/reject.cfg $work/hard --weights $work/find/find_last.weights --threads 1 -o $work/reject
# Tighten the boxes.
darkparse train $cfg $work/hard --weights $work/reject/reject_last.weights --seed 1 --threads 1 -o $work/tighten

cp $work/tighten/codes.cfg $work/tighten/codes.weights $work/tighten/codes.names weights/
python -m tools.codes.example weights/codes.jpg
