#!/bin/sh
cp "$PROGRAMS/runtimes/shapes.erl" .
erlc shapes.erl
exec env -i SECONDS_OF_WARM_UP=0.3 SECONDS_OF_RUN=0.5 PATH=/usr/bin erl -noshell +S 1 +sbwt none -s shapes main outer
