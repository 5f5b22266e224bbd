#!/bin/sh
cp "$PROGRAMS"/runtimes/shapes.* .
exec env -i SECONDS_OF_WARM_UP=0.3 SECONDS_OF_RUN=0.15 /usr/bin/luajit shapes.lua coroutines
