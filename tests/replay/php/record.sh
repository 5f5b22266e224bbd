#!/bin/sh
cp "$PROGRAMS"/runtimes/shapes.* .
exec env -i SECONDS_OF_WARM_UP=0.3 SECONDS_OF_RUN=0.15 /usr/bin/php -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M shapes.php callback
